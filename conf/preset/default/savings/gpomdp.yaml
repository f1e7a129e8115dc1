# @package _global_
defaults:
  - /preset/default/savings/reinforce@_global_
  - _self_

algo:
  max_grad_norm: null
