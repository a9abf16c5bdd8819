"""The Lightning loop, and the run folder that it fills."""
