# Pendulum-v1, from gymnax
defaults:
  - gymnax
  - _self_

name: pendulum
id: Pendulum-v1
