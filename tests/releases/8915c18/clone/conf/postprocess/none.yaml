# @package _global_
# Leave the predictions as the model made them.
postprocess: null
