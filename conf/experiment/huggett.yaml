# @package _global_
# Which price makes households lend as much as they borrow?
defaults:
  - override /env: huggett

find:
  keys: [env.price]
  low: [0.993]
  high: [1.053]
  targets: [mean_assets=0]
