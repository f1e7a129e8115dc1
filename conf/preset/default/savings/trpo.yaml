# @package _global_
defaults:
  - /preset/default/savings/npg@_global_
