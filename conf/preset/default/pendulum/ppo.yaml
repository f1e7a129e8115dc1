# @package _global_
# Short training episodes spend the budget on swinging up rather than on balancing.
total_steps: 1e5
algo:
  gamma: 0.97
  gae_lambda: 0.8
  num_envs: 16
  rollout_steps: 64
  horizon: 32
  epochs: 20
  minibatches: 8
  entropy_coef: 0.0
  bound_coef: 0.01
  critic:
    activation: relu
    lr: 0.005
policy:
  noise: 0.6
