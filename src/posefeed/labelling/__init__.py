"""Choosing frames to label, and handing them to a labelling tool."""
