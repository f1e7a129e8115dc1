# @package _global_
# Holding the noise for 16 steps rocks the car far enough to find the goal.
total_steps: 2e6
algo:
  optimizer: muon
  lr: 0.004
  noise_steps: 16
