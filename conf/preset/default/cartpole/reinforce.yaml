# @package _global_
total_steps: 1e6
algo:
  lr: 0.01
policy:
  width: 32
