# @package _global_
total_steps: 16e6
algo:
  lr: 0.004
  num_envs: 32
  minibatches: 2
  optimizer: muon
  schedule: harmonic_cosine
  decay_iterations: 1000
  bound_coef: 0.002
policy:
  width: 32
  activation: silu
  fitted: true
  noise: 0.1
  final_noise: 0.005
