# @package _global_
algo:
  normalize_rewards: false
  optimizer: sgd
  lr: 1e-4
policy:
  final_noise: ${policy.noise}
