# Trust-region policy optimisation
defaults:
  - npg
  - _self_

_target_: pgrun.algorithms.trpo.TRPO
name: trpo
line_search_steps: 10
