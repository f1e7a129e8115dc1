# @package _global_
total_steps: 4e6
algo:
  lr: 0.003
  schedule: cosine
  num_envs: 256
  rollout_steps: 16
  horizon: 16
  epochs: 1
  minibatches: 4
  group_size: 2
  gae_lambda: 0.8
  entropy_coef: 0.0
  normalize_rewards: false
policy:
  width: 32
  activation: silu
  normalize: false
  noise: 0.1
  final_noise: 0.01
