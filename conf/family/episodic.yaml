# Keys of finite_difference, reinforce, gpomdp and off_policy.
defaults:
  - reward_seeker
  - _self_

lr: 0.005
max_grad_norm: 1.0
num_envs: 16  # episodes in an iteration
time_weights: discounted  # discounted (γ^t) or average (1/H)
