# @package _global_
defaults:
  - /preset/default/lqr/reinforce@_global_
  - _self_

# A quadratic cost has no bound, and one wild episode would throw the gain far off.
algo:
  max_grad_norm: 1.0
