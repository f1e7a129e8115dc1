# Keys of every method but cloning.
defaults:
  - any
  - _self_

gamma: null  # null is the environment's discount
group_size: 1  # environments that share starts and shocks, and are each other's baseline
normalize_rewards: true  # measure rewards in a unit that is fitted to them
