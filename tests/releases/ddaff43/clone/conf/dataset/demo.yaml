# A generated animal seen by one camera. It is written to `root` on first use.
_target_: posefeed.data.project.demo
root: outputs/demo_project
views: 1
occluders: 0 # leaves that cover parts of each frame
arena: 1 # multiplies the floor and the frames, so that the animal is small in them
