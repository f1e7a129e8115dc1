# Consumption and saving under income and interest-rate risk
_target_: pgrun.tasks.savings.Savings
name: savings
beta: 0.96
crra: 1.0  # 1 is log utility
eps: 1e-6  # utility is u(c + eps)
a_min: 0.0
a_max: 20.0
income:  # a Markov chain for log income, which is an AR(1)
  method: rouwenhorst  # or tauchen, over ±3 stationary deviations
  rho: 0.9
  sigma: 0.2  # of the innovation
  states: 5
  mean: 1.0
  file: null  # a CSV with the header income,p1,…,pn replaces the keys above
rate:  # a clipped AR(1)
  mean: 0.02
  rho: 0.9
  sigma: 0.005
  min: null  # null is the mean ∓ 0.02
  max: null
