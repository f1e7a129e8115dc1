# @package _global_
# Finite differences, by least squares on random perturbations
defaults:
  - /family/episodic@algo
  - _self_

algo:
  _target_: pgrun.algorithms.finite_difference.FiniteDifference
  name: finite_difference
  lr: 0.05
  num_envs: null  # perturbations; null is twice what the regression needs
  perturbation: 0.1  # their standard deviation

# Every parameter costs an episode in each iteration.
policy:
  width: 8
  depth: 1
  final_noise: ${policy.noise}
