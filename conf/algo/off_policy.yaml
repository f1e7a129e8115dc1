# The importance-sampled gradient
defaults:
  - /family/episodic@_here_
  - _self_

_target_: pgrun.algorithms.off_policy.OffPolicy
name: off_policy
max_grad_norm: null  # rare, heavily weighted episodes carry the signal, and clipping would mute them
behaviour: null  # a run folder whose policy draws the episodes; null is the current policy
temperature: 1.05  # extra noise of the behaviour: σ is multiplied by it, logits are divided
replay: 1  # each step uses this many of the latest batches
weights: per_decision  # trajectory, per_decision
self_normalize: true
baseline: constant  # none, constant
