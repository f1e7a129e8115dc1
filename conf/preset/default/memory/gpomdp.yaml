# @package _global_
algo:
  baseline: none
