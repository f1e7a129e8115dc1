# @package _global_
total_steps: 2e5
algo:
  lr: 0.02
  horizon: 2
policy:
  name: linear
  bias: false
  normalize: false
  final_noise: 0.5
