# @package _global_
total_iterations: 400
algo:
  lr: 0.05
policy:
  name: linear
  bias: false
  normalize: false
