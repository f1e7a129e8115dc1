# @package _global_
# Holding the noise for 16 steps rocks the car far enough to find the goal.
total_steps: 1e6
algo:
  lr: 0.003
  fisher_stride: 5
  noise_steps: 16
