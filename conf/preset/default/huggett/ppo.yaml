# @package _global_
defaults:
  - /preset/default/aiyagari/ppo@_global_
