# A YOLO pose folder, or its YAML file.
_target_: posefeed.data.project.yolo
root: ???
labels: null # a folder below root such as labels/train; null takes all
test_labels: null # likewise; measured at the end, and never trained on
