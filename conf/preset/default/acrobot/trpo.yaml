# @package _global_
total_steps: 1e6
algo:
  fisher_stride: 5
