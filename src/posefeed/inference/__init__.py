"""Running a trained model on arrays, labelled frames and videos."""
