# @package _global_
total_steps: 1e6
algo:
  lr: 0.02
  group_size: 4
  perturbation: 0.02
policy:
  name: linear
  bias: false
  normalize: false
