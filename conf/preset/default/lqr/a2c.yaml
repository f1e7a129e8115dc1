# @package _global_
total_steps: 5e5
algo:
  lr: 0.01
  horizon: 16
  gae_lambda: 0.8
  critic:
    lr: 0.003
policy:
  name: linear
  bias: false
  normalize: false
  noise: 0.3
  final_noise: 0.1
