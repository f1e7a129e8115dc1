# @package _global_
total_steps: 2e6
algo:
  entropy_coef: 0.0
