# @package _global_
total_steps: 1e6
algo:
  lr: 0.2
  perturbation: 0.5
policy:
  name: linear
