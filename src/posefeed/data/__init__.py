"""Labelled frames: finding, checking, choosing and splitting them, and loading them as batches."""
