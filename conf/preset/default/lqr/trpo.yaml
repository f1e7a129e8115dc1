# @package _global_
defaults:
  - /preset/default/lqr/npg@_global_
