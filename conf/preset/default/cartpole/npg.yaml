# @package _global_
total_steps: 1e5
algo:
  num_envs: 8
  epochs: 10
  minibatches: 4
  gae_lambda: 0.99
