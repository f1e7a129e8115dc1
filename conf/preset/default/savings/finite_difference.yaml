# @package _global_
total_steps: 16e6
algo:
  lr: 0.02
  group_size: 8
  num_envs: 128
  perturbation: 0.01
policy:
  activation: silu
  normalize: false
