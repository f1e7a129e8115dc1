# G(PO)MDP, with a baseline for each step and component
defaults:
  - /family/episodic@_here_
  - _self_

_target_: pgrun.algorithms.gpomdp.GPOMDP
name: gpomdp
baseline: optimal  # none, optimal
