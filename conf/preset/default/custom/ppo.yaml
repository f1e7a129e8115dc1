# @package _global_
defaults:
  - /preset/shared/custom@_global_
