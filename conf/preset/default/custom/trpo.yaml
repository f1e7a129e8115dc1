# @package _global_
defaults:
  - /preset/default/custom/npg@_global_
