# @package _global_
# How does λ trade the critic's bias against the returns' variance?
defaults:
  - override /algo: ppo
  - override /env: pendulum

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      algo.gae_lambda: 0.0,0.5,0.8,0.9,0.95,1.0
      seed: range(10,18)
