# @package _global_
algo:
  normalize_rewards: false
  optimizer: sgd
  lr: 1e-4
  returns: total
  baseline: none
  discount_states: true
  critic:
    aids: false
policy:
  final_noise: ${policy.noise}
