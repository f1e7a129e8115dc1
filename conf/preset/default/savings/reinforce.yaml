# @package _global_
total_steps: 16e6
algo:
  schedule: cosine
  num_envs: 16
  group_size: 2
policy:
  width: 32
  activation: silu
  normalize: false
  noise: 0.05
  final_noise: 0.02
