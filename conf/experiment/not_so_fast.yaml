# @package _global_
# Plain PPO misses the savings rule. How much of the gap does the default close, on one budget?
defaults:
  - override /algo: ppo
  - override /env: savings

total_steps: 4e6

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      hparams: textbook,default
      seed: range(10,13)
