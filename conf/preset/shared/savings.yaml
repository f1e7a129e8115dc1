# @package _global_
# For the actor-critics. docs/savings.md gives the reasons, and what each is worth.
total_steps: 32e6
evaluations: 6
algo:
  lr: 0.005
  num_envs: 256
  rollout_steps: 16
  horizon: 512
  epochs: 1
  minibatches: 4
  group_size: 2
  gae_lambda: 0.8
  difference_coef: 1000.0
  entropy_coef: 0.0
  normalize_rewards: false
  critic:
    lr: 0.004
  optimizer: muon
  schedule: cosine
  max_grad_norm: null
  bound_coef: 0.01
policy:
  width: 32
  activation: silu
  normalize: false
  noise: 0.02
  final_noise: 0.002
