"""The files that are made from finished tracks: H5, overlays, diagnostics and 3D."""
