# @package _global_
total_steps: 2e6
algo:
  lr: 0.01
  horizon: 64
  minibatches: 4
  optimizer: muon
  schedule: cosine
  max_grad_norm: null
policy:
  width: 32
  activation: silu
  normalize: false
  noise: 0.02
  final_noise: 0.002
