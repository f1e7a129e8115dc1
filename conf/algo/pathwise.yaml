# The gradient through a differentiable simulator
defaults:
  - /family/reward_seeker@_here_
  - _self_

_target_: pgrun.algorithms.pathwise.Pathwise
name: pathwise
lr: 0.003
max_grad_norm: 1.0
num_envs: 16
rollout_steps: 64  # on an endless task, steps at full weight before the horizon begins
minibatches: 1
bound_coef: 0.0  # pulls the mean back inside the action bounds
discount_states: false  # keep the γ^t of the exact gradient
