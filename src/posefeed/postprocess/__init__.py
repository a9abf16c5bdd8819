"""Post-processing of finished tracks. The raw predictions are never changed."""
