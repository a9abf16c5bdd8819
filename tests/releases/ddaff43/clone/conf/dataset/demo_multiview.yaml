# The generated animal seen by three calibrated cameras.
_target_: posefeed.data.project.demo
root: outputs/demo_project_multiview
views: 3
occluders: 0 # leaves that cover parts of each frame
arena: 1 # multiplies the floor and the frames, so that the animal is small in them
