# A COCO keypoint file, or a folder with one.
_target_: posefeed.data.project.coco
root: ???
labels: null # a file or a list of files below root
test_labels: null # likewise; measured at the end, and never trained on
