# @package _global_
# For a run that cannot probe, such as one with a linear policy.
defaults:
  - /preset/shared/savings@_global_
  - _self_

algo:
  lr: 0.015
  schedule: harmonic_cosine
  decay_iterations: 200
  gae_lambda: 0.6
  critic_lambda: 0.8
  difference_coef: 7000.0
