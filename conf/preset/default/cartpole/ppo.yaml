# @package _global_
total_steps: 1e5
algo:
  num_envs: 8
  rollout_steps: 128
  epochs: 10
  minibatches: 4
  entropy_coef: 0.0
