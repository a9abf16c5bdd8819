"""The commands, sweeps, and turning a mistake into a message and an exit status."""
