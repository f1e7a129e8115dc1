# @package _global_
defaults:
  - /preset/default/corridor/reinforce@_global_
