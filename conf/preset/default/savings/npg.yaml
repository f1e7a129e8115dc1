# @package _global_
defaults:
  - /preset/shared/savings@_global_
  - _self_

total_steps: 6e6
algo:
  lr: 0.003
  max_kl: 0.02
  fisher_stride: 7
  damping: 1.0
