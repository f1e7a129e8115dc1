# @package _global_
# Sutton and Barto's Figure 13.2: does a baseline make REINFORCE learn faster?
defaults:
  - override /algo: reinforce
  - override /env: corridor

total_iterations: 1000
log_rows: 200
eval_episodes: 25

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      hparams: sutton_barto,sutton_barto_baseline
      seed: range(100,200)
