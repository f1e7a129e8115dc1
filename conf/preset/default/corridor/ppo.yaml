# @package _global_
defaults:
  - /preset/default/corridor/a2c@_global_
  - _self_

algo:
  lr: 0.005
