# @package _global_
defaults:
  - /preset/shared/custom@_global_
  - _self_

algo:
  # Close to β(1+r) = 1, wealth takes centuries to reach where households are.
  horizon: 1000
  forecast_coef: 0.0
  critic:
    aids: false
policy:
  task_inputs: false
