# @package _global_
defaults:
  - /preset/shared/custom@_global_
  - _self_

total_steps: 16e6
algo:
  max_kl: 0.01
  damping: 0.1
