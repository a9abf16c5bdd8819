# The plan decides each null from the labels, and `posefeed check` prints the values. none.yaml explains the keys.
_target_: posefeed.pipelines.augment.Augmentation
rotation: null
any_angle: null
keep_in_view: null
scale: null
stretch: null
shift: null
flip: null
brightness: null
contrast: null
gamma: null
colour: null
blur: null
patches: null
noise: null
shot_noise: null
