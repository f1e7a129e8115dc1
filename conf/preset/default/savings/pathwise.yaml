# @package _global_
total_steps: 64e6  # what is left of the error is sampling noise, and falls as 1/√steps
evaluations: 12
algo:
  lr: 0.008
  num_envs: 32
  rollout_steps: 768
  minibatches: 8
  optimizer: muon
  schedule: harmonic_cosine
  decay_iterations: 100
  max_grad_norm: null
  bound_coef: 0.002
policy:
  width: 32
  activation: silu
  normalize: false
  noise: 0.01
  final_noise: 0.001
