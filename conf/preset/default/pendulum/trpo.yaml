# @package _global_
defaults:
  - /preset/default/pendulum/ppo@_global_
  - _self_

algo:
  max_kl: 0.03
