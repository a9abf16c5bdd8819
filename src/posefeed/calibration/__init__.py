"""Fitting cameras to synchronised videos of a printed board."""
