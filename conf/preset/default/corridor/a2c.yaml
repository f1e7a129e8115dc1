# @package _global_
# The three states look alike, so bootstrapping from the critic is biased: λ = 1, long rollouts.
total_steps: 1e6
algo:
  lr: 0.05
  gae_lambda: 1.0
  num_envs: 4
  rollout_steps: 512
  entropy_coef: 0.0
  critic:
    name: linear
policy:
  name: linear
  bias: false
  normalize: false
