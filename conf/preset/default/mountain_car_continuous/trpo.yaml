# @package _global_
# Holding the noise for 8 steps rocks the car far enough to find the goal.
algo:
  fisher_stride: 5
  noise_steps: 8
  bound_coef: 0.1
total_steps: 5e5
policy:
  noise: 1.5
  final_noise: 0.1
