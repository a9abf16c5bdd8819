"""Losses on labelled frames and on unlabelled video, and their weights."""
