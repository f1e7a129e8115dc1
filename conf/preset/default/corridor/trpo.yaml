# @package _global_
defaults:
  - /preset/default/corridor/npg@_global_
