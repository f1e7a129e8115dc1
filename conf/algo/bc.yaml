# Behavioural cloning
defaults:
  - /family/any@_here_
  - _self_

_target_: pgrun.algorithms.bc.BehaviouralCloning
name: bc
demonstrations: exact  # a CSV file, a run folder, or exact for the task's own solution
lr: 0.003
num_envs: 64
rollout_steps: 32
epochs: 1
minibatches: 8
