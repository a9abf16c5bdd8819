# @package _global_
defaults:
  - auto
  - _self_

detection:
  animals: several
