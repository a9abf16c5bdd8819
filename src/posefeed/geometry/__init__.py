"""Pure maths: coordinate spaces, heatmaps and cameras."""
