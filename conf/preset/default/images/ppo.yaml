# @package _global_
# With Adam or less entropy, Breakout stops at the first ball that the policy has never caught.
algo:
  num_envs: 64
  rollout_steps: 32
  epochs: 2
  minibatches: 4
  optimizer: muon
  momentum: 0.9
  lr: 0.02
  entropy_coef: 0.04
  value_coef: 1.0
  critic:
    name: shared
policy:
  channels: 8
  depth: 1
  activation: relu
  layer_norm: true
