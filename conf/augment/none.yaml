# Each value is the largest change of its kind; 0 turns it off.
_target_: posefeed.pipelines.augment.Augmentation
rotation: 0 # degrees
any_angle: 0 # probability that a frame is turned to any angle instead
scale: 0
stretch: 0 # scale, for each axis separately
shift: 0
flip: 0 # probability; left and right keypoints swap
brightness: 0
contrast: 0
gamma: 0 # of the curve from dark to bright
colour: 0 # brightness, for each of red, green and blue separately
blur: 0 # sigma in pixels
patches: 0 # rectangles blanked
noise: 0 # levels of 255
shot_noise: 0
