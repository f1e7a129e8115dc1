# @package _global_
defaults:
  - /preset/default/corridor/reinforce@_global_
  - _self_

algo:
  num_envs: 64
  perturbation: 0.2
