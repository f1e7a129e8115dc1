# Keys of a2c, npg, trpo and ppo.
defaults:
  - reward_seeker
  - critic
  - _self_

max_grad_norm: 0.5
gae_lambda: 0.95
critic_lambda: null  # λ of the critic's targets; null takes them from the advantages
entropy_coef: 0.0
forecast_coef: 0.1  # weight of the auxiliary prediction's squared error
value_coef: 0.5  # weight of the critic's loss, if it shares the torso
bound_coef: 0.0  # pulls a Gaussian's mean back inside the action bounds
difference_coef: 10.0  # weight, over σ², of the critic's errors in differences within a group
noise_steps: 1  # steps for which each draw of action noise is held
discount_states: false  # keep the γ^t of the exact gradient
normalize_advantages: true
probe: false  # pairs move one entry of the action at a rollout's first step, then follow the policy
strata: 2  # probing pairs that make the same move, with shocks spread evenly; 2 gives opposite ones
