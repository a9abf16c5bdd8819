# A SLEAP file with suggested frames. It needs the extra `sleap`.
_target_: posefeed.labelling.sleap.SleapProject
file: null # its name in the project; null takes the only one, or makes labels.slp
