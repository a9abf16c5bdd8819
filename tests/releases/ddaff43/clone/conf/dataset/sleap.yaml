# A SLEAP .slp or .pkg.slp file, or a folder with one.
_target_: posefeed.data.project.sleap
root: ???
labels: null # a file or a list of files below root
test_labels: null # likewise; measured at the end, and never trained on
