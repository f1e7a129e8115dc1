# @package _global_
# For the actor-critics on a user's own model. docs/own_models.md gives the reasons.
total_steps: 32e6
algo:
  num_envs: 512
  rollout_steps: 8
  epochs: 1
  minibatches: 2
  group_size: 2
  probe: true
  gae_lambda: 0.9
  critic_lambda: 0.97
  entropy_coef: 0.0
  normalize_advantages: false
  bound_coef: 0.005
  optimizer: muon
  momentum: 0.995
  lr: 0.008
  schedule: harmonic_cosine
  decay_iterations: 1500
  max_grad_norm: null
  critic:
    lr: 0.002
    depth: 2
policy:
  width: 32
  depth: 4
  activation: silu
  fitted: true
  noise: 1.2
  final_noise: 0.012
