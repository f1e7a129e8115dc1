# CartPole-v1, from gymnax
defaults:
  - gymnax
  - _self_

name: cartpole
id: CartPole-v1
