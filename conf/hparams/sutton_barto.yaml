# @package _global_
# REINFORCE as in Sutton and Barto's Figure 13.2: one episode a step, with no baseline
hparams: sutton_barto
algo:
  normalize_rewards: false
  optimizer: sgd
  schedule: constant
  max_grad_norm: null
  lr: 0.0001220703125  # 2⁻¹³
  num_envs: 1
  baseline: none
  discount_states: true
policy:
  name: linear
  features: state_action
  bias: false
  normalize: false
