"""Predicting frames as a camera delivers them. `Predictor.stream` is the way in."""
