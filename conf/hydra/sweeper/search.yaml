# Needs the optuna extra.
_target_: pgrun.cli.search.Search
n_trials: 20
n_jobs: 2  # trials that are drawn together, and run side by side
params: null
sampler:
  seed: 0
