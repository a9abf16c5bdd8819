# A DeepLabCut or Lightning Pose folder, or its config.yaml. Projects of SLEAP, COCO and YOLO are recognised too.
_target_: posefeed.data.project.project
root: ??? # the project's folder, or a list of projects, which are joined
labels: null # the label file below root, or a list of them; null finds CollectedData*
test_labels: null # label files that are measured at the end, and never trained on
unique_parts: null # read the body parts that belong to no animal, as an individual called single; null does for several animals
