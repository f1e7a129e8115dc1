# @package _global_
defaults:
  - /preset/textbook/gpomdp@_global_
  - _self_

algo:
  weights: trajectory
  self_normalize: false
  baseline: none
