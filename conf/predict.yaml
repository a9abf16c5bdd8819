defaults:
  - quiet_hydra
  - _self_
  - pipeline: auto
  - runtime: auto
  - tracker: motion
  - postprocess: none
  - writers: [csv]
  - launcher: null

checkpoint: ??? # a run folder or its model.safetensors; a list of those, or a sweep's folder, is an ensemble
input: null # a video, an image, a folder, a glob, a label file, or a list of those
sessions: null # or a table of each session's videos
output_dir: outputs/predictions # the folder for the results
overwrite: false # predict again what is already done, and replace files that posefeed did not write
h5: false # short for adding h5 to writers

start: 0 # the first frame to predict, counted from 0
stop: null # the frame after the last one to predict
stride: 1 # the step between the frames that are predicted
shard: 0 # this job takes every num_shards-th video, from this one on
num_shards: 1 # the number of jobs that share the videos

animals: null # for a multi-animal model, exactly this many tracks; null is as many as are in sight together
corrections: null # a CSV of frame,animal,other for one video: from that frame on, those tracks trade animals
reference: null # the tracks of another video of these animals, whose names they get by their looks
min_detection: 0.3 # for a model of two stages, the score from which its detector has found an animal

bbox: null # a box file, or a folder of <video>_bbox.csv

detector: null # or the run of a whole-frame model, which finds the boxes
boxes:
  smoothing: 2 # frames to each side
  min_confidence: 0.1

calibration: auto # a file, a folder or null; auto looks beside the videos of a multiview model
views: null # for a single-view model, the cameras to use; null is all of the calibration's
triangulation:
  min_confidence: null # of the 2D points that are used; null is 0.1
  max_error: 15 # pixels from its reprojection, beyond which a view is dropped if two others remain
  axes: null # two axes of the arena's own, each from one keypoint to another, as in [[x,a,b],[z,c,d]]
  reference_point: null # the keypoint that becomes the origin
limbs: null # for postprocess=smooth in 3D, the rigid segments, as in [[a,b],[b,c]]; null takes those that are steady
angles: null # joint angles to write, as in {knee:[hip,knee,ankle]}

frames_to_label: 20 # listed for each video in diagnostics/; 0 writes no diagnostics
overlay: false # short for adding overlay to writers
min_confidence: 0.3 # of the points that the overlay draws

device: auto # auto, cpu, cuda, cuda:N or mps
batch_size: null # null suits the device
decoder: auto # auto, native or pyav

hydra:
  sweep:
    dir: ${output_dir}
