"""Training and predicting from Python. The commands go through the same functions."""
