# @package _global_
# Three generated animals that cross, and a small model that is trained from scratch so that nothing is downloaded.
dataset:
  root: outputs/demo_animals_project
  animals: 3
  arena: 2
image_side: 96
model:
  backbone: resnet10t
  pretrained: false
  channels: 32
trainer:
  max_steps: 500
