# @package _global_
# PPO for Gymnasium's MuJoCo and Box2D tasks; Swimmer needs env.gamma=0.9999
hparams: mujoco
total_steps: 1e6
algo:
  num_envs: 16
  rollout_steps: 128
  epochs: 5
  minibatches: 4
  optimizer: muon
  momentum: 0.9
  lr: 0.003
  entropy_coef: 0.0
  bound_coef: 0.01
policy:
  activation: silu
  layer_norm: true
  noise: 0.4
  final_noise: 0.1
