# Advantage actor-critic
defaults:
  - /family/actor_critic@_here_
  - _self_

_target_: pgrun.algorithms.a2c.A2C
name: a2c
lr: 0.002
num_envs: 16
rollout_steps: 16
epochs: 1  # of the critic; the actor takes one step
minibatches: 1
n_step: null  # n-step advantages in place of GAE
