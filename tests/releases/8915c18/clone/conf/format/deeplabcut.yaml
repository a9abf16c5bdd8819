# A DeepLabCut folder, to label in napari-deeplabcut.
_target_: posefeed.labelling.deeplabcut.DeepLabCutProject
scorer: lab # the name under which a new project's labels are saved
