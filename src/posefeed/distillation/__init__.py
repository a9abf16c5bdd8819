"""Letting a slow, accurate teacher label a project's videos for a student to train on."""
