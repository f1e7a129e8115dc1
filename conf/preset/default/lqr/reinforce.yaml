# @package _global_
total_steps: 1e6
algo:
  lr: 0.02
policy:
  name: linear
  bias: false
  normalize: false
  noise: 0.3
  final_noise: 0.1
