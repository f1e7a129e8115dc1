# @package _global_
# Holding the noise for 8 steps rocks the car far enough to find the goal.
total_steps: 1.5e6
algo:
  noise_steps: 8
  bound_coef: 0.1
policy:
  noise: 1.0
  final_noise: 0.1
