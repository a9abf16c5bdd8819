"""Labels, images, boxes, calibration and predictions, in and out."""
