# @package _global_
defaults:
  - /preset/default/cartpole/reinforce@_global_
  - _self_

policy:
  width: 16
