# MountainCar-v0, from gymnax
defaults:
  - gymnax
  - _self_

name: mountain_car
id: MountainCar-v0
