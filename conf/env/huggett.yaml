# Savers who lend to each other, at a given price; experiment=huggett clears the market
defaults:
  - savings
  - _self_

_target_: pgrun.tasks.savings.markets.Huggett
name: huggett
price: 1.0128  # of a bond that pays 1
limit: -2.0  # on the bonds held
endowments: [0.1, 1.0]
persistence: [0.5, 0.925]  # the chance that each lasts another period
beta: 0.99322
crra: 1.5
a_max: 4.0  # as in Kirkby's replication. It binds from a limit of about −6
rate:
  sigma: 0.0
