# A DeepLabCut or Lightning Pose folder, or its config.yaml. Projects of SLEAP, COCO and YOLO are recognised too.
_target_: posefeed.data.project.project
root: ??? # or a list of projects, which are joined
labels: null # a file or a list of files below root; null finds CollectedData*
test_labels: null # likewise; measured at the end, and never trained on
unique_parts: null # read the body parts that belong to no animal, as an individual called single; null does for several animals
