# @package _global_
defaults:
  - /preset/default/lqr/a2c@_global_
  - _self_

algo:
  lr: 0.003
