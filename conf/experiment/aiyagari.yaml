# @package _global_
# Which interest rate makes households' assets equal the capital that firms demand?
defaults:
  - override /env: aiyagari

find:
  keys: [env.rate.mean]
  low: [-0.008]
  high: [0.042]
  targets: [mean_assets=capital_demand]
