# Natural policy gradient
defaults:
  - /family/actor_critic@_here_
  - _self_

_target_: pgrun.algorithms.npg.NPG
name: npg
lr: 0.001  # of the critic and the forecast head
num_envs: 16
rollout_steps: 128
epochs: 4  # of the critic and the forecast head
minibatches: 8
max_kl: 0.01  # the size of a step; it follows algo.schedule
cg_iterations: 10
damping: 0.1
fisher_stride: 1  # the Fisher matrix is estimated on every n-th step
