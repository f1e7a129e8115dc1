defaults:
  - _self_
  - algo: ppo
  - env: savings
  - hparams: default
  - optional preset@_global_: ${hparams}/${algo}
  - optional preset: ${hparams}/${env}/${algo}
  - experiment: null
  # Last, so that a typed policy= beats a preset's choice.
  - policy: null
  - runner

name: null  # a label, which changes nothing that is learned
tags: []  # more labels, for `pgrun runs`
seed: 0
total_steps: 1e6
total_iterations: null  # replaces total_steps
init: null  # a run folder whose policy is the starting point
extends: null  # what `pgrun extend` fills in: the run from whose last checkpoint this one goes on
kernels: null  # tuned, or plain for public JAX alone; null is tuned on a CPU and plain elsewhere
report: true
wandb: null  # PROJECT or ENTITY/PROJECT, to log to Weights & Biases; needs the wandb extra
audit: null  # end with an audit; null is true for env=custom, unless it has images
evaluations: 5  # evenly spaced points at which the policy is scored and kept
eval_episodes: 100  # for the final returns
population: 2048  # agents behind a model's moments and the report's figures
log_rows: 100  # rows of metrics.csv
checkpoint_seconds: 10

policy:
  name: null  # null is cnn if the observation has an image, and else mlp
  path: null  # for policy=custom: FILE.py:ClassName, a Flax module
  width: 64  # or a list, one for each hidden layer
  depth: 2
  activation: tanh  # tanh, relu, silu
  bias: true
  layer_norm: false  # before each hidden layer's activation
  channels: 16  # of the convolution of a small image; a larger one's layers have 1 to 4 times as many
  head: gaussian  # gaussian, beta: the distribution of continuous actions
  features: identity  # identity, polynomial, rbf, one_hot, state_action
  degree: 2  # of polynomial features
  centres: 5  # rbf bumps or one_hot cells along each input
  normalize: true  # standardise the inputs by running statistics
  fitted: false  # in their place, robust scales for inputs and actions, with logs and one-hots
  task_inputs: true  # use the environment's features, and its scale for the forecast
  action_map: true  # use the environment's map from a Gaussian draw to an action
  noise: 0.5  # a Gaussian's σ at the start
  final_noise: null  # σ at the end of a geometric schedule; null learns σ

search:  # with -m hydra/sweeper=search
  metric: null  # a key of summary.json; null is the task's headline metric
  higher_is_better: null  # null is the headline's direction
  fresh_seeds: 5  # the winner is run again on this many
  prune: false  # stop a trial that is behind the median of the earlier ones
  cutoffs: []  # what pruning fills in: the headline score that each evaluation must reach

find:  # what `pgrun find` fills in from interval(low,high), --target and --weight
  keys: []
  low: []
  high: []
  targets: []
  weights: []
