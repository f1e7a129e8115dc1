# @package _global_
algo:
  normalize_advantages: false
  normalize_rewards: false
  critic:
    aids: false
