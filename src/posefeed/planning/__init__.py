"""The plan: the settings that the labels and the machine decide, each with its reason."""
