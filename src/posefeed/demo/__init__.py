"""A generated example project, whose true 2D and 3D points are known."""
