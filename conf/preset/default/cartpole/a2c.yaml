# @package _global_
total_steps: 1e6
algo:
  entropy_coef: 0.01
