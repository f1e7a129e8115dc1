# @package _global_
defaults:
  - /preset/shared/savings@_global_
  - _self_

algo:
  num_envs: 64
  minibatches: 1
