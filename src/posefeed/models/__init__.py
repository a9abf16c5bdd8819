"""Networks, their cards and priors, and the protocols that a model or a loss of your own follows."""
