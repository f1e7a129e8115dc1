# Proximal policy optimisation
defaults:
  - /family/actor_critic@_here_
  - _self_

_target_: pgrun.algorithms.ppo.PPO
name: ppo
lr: 0.001
num_envs: 16
rollout_steps: 128
epochs: 4
minibatches: 8
entropy_coef: 0.01
clip: 0.2
target_kl: null  # the actor stops for the iteration once a minibatch's KL passes this
