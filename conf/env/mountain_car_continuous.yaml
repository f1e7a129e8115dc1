# MountainCarContinuous-v0, from gymnax
defaults:
  - gymnax
  - _self_

_target_: pgrun.tasks.gymnax.WalledMountainCar
name: mountain_car_continuous
id: MountainCarContinuous-v0
