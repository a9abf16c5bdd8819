"""From a config to objects. No package below this one reads a config."""
