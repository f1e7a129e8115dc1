# @package _global_
# The method as lectures state it: no learner aids, nothing normalised
hparams: textbook
algo:
  wide_starts: false
  max_grad_norm: null
  schedule: constant
policy:
  normalize: false
  task_inputs: false
  action_map: false
