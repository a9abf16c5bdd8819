"""Config schemas and commands: the one place that reads the whole config and prints errors."""
