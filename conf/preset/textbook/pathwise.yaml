# @package _global_
algo:
  normalize_rewards: false
  discount_states: true
