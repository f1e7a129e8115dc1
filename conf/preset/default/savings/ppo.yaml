# @package _global_
defaults:
  - /preset/shared/savings@_global_
  - _self_

total_steps: 16e6
algo:
  probe: true
  strata: 4
  num_envs: 1024
  rollout_steps: 4
  minibatches: 2
  horizon: null
  gae_lambda: 0.65
  critic_lambda: 0.6
  normalize_advantages: false
  forecast_coef: 0.02
  bound_coef: 0.002
  lr: 0.015
  momentum: 0.93
  schedule: harmonic_cosine
  decay_iterations: 1500
  critic:
    lr: 0.0017
    depth: 2
policy:
  depth: 3
  normalize: true
  fitted: true
  noise: 0.1
  final_noise: 0.029
