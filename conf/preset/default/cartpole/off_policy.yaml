# @package _global_
defaults:
  - /preset/default/cartpole/reinforce@_global_
  - _self_

total_steps: 2e6
algo:
  temperature: 1.02
