# The best path through each keypoint's candidates, and a Kalman smoother along it. The noise is fitted to each video.
_target_: posefeed.postprocess.smoother.Smoother
min_confidence: null # a candidate below it is no sighting; null is 0.02, 0.1 without candidates, and 0.2 if it lasts
max_gap: 10 # up to this many rows without a sighting are filled; longer gaps stay empty
use_views: true # let a point's other cameras or mirrors help to place it
mirrored_views: null # endings of keypoint names, such as [top, bot]; null guesses them
model_error: null # pixels of error that smoothing cannot remove, which std/ needs; null is what the model measured in training
