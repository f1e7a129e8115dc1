# @package _global_
total_steps: 2e6
algo:
  optimizer: muon
  lr: 0.002
  gamma: 0.98
  gae_lambda: 0.9
  horizon: 40
policy:
  noise: 0.7
