# The generated animal seen by three calibrated cameras.
_target_: posefeed.data.project.demo
root: outputs/demo_project_multiview
views: 3
