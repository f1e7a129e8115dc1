# Brock and Mirman's stochastic growth model
_target_: pgrun.tasks.growth.Growth
name: growth
alpha: 0.36
beta: 0.96
sigma: 0.1  # of the log-normal shock to output
