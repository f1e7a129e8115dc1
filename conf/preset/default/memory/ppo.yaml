# @package _global_
algo:
  num_envs: 32
  rollout_steps: 64
  epochs: 4
  minibatches: 4
  lr: 0.002
policy:
  depth: 1
