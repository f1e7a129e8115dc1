# REINFORCE, with a choice of return and baseline
defaults:
  - /family/episodic@_here_
  - /family/critic@_here_
  - _self_

_target_: pgrun.algorithms.reinforce.Reinforce
name: reinforce
returns: reward_to_go  # total, reward_to_go
baseline: constant  # none, constant, optimal, critic
discount_states: false  # keep the γ^t of the exact gradient
epochs: 1  # of the critic
minibatches: 8
