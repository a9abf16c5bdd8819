# A generated animal seen by one camera. It is written to `root` on first use.
_target_: posefeed.data.project.demo
root: outputs/demo_project
views: 1
