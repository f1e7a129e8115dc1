# @package _global_
# What do reward-to-go and baselines buy? `pgrun gradients` measures the variances themselves.
defaults:
  - override /algo: reinforce
  - override /env: lqr

total_steps: 2e5
algo:
  num_envs: 4
env:
  A: 0.7  # at 1 the first policy is on the edge of stability, and noisy estimators push it over

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      algo.returns: total,reward_to_go
      algo.baseline: none,constant,optimal,critic
      seed: range(10,20)
