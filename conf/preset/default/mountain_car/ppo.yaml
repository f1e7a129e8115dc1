# @package _global_
total_steps: 2e6
algo:
  noise_steps: 16
  entropy_coef: 0.0
