# @package _global_
# CleanRL's PPO settings, on which the speed benchmarks run
hparams: cleanrl
total_steps: 5e5
algo:
  lr: 2.5e-4
  schedule: linear
  gamma: 0.99
  gae_lambda: 0.95
  clip: 0.2
  entropy_coef: 0.01
  max_grad_norm: 0.5
  num_envs: 4
  rollout_steps: 128
  epochs: 4
  minibatches: 4
  normalize_rewards: false
policy:
  width: 64
  depth: 2
  activation: tanh
  normalize: false
