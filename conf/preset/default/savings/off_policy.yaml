# @package _global_
defaults:
  - /preset/default/savings/reinforce@_global_
  - _self_

algo:
  temperature: 1.01
