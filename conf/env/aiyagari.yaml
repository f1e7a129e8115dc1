# Savers who own the firms' capital, at a given rate; experiment=aiyagari clears the market
defaults:
  - savings
  - _self_

_target_: pgrun.tasks.savings.markets.Aiyagari
name: aiyagari
alpha: 0.36  # capital's share of output
delta: 0.08  # depreciation
spread: null  # the stationary s.d. of log income, in place of income.sigma
crra: 3.0
a_max: 300.0
income:
  method: tauchen
  states: 27
  sigma: 0.08718  # a stationary s.d. of 0.2
rate:
  mean: 0.035
  sigma: 0.0
