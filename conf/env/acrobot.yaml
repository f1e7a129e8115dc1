# Acrobot-v1, from gymnax
defaults:
  - gymnax
  - _self_

name: acrobot
id: Acrobot-v1
