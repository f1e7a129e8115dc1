# @package _global_
# REINFORCE against TRPO against PPO, on one budget
defaults:
  - override /env: cartpole

total_steps: 1e5
evaluations: 20

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      algo: reinforce,trpo,ppo
      seed: range(10,18)
