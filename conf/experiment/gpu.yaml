# @package _global_
# The larger model and the longer training that a GPU gets, on any machine.
sized_for: gpu
