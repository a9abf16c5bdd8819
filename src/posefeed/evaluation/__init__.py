"""Measuring a model's predictions against labels."""
