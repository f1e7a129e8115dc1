# @package _global_
defaults:
  - /preset/default/cartpole/npg@_global_
