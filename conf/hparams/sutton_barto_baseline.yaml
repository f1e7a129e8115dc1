# @package _global_
# The same figure's REINFORCE with a learned baseline of one weight
defaults:
  - sutton_barto
  - _self_

hparams: sutton_barto_baseline
algo:
  lr: 0.001953125  # 2⁻⁹
  baseline: critic
  # Not in the book: no step is longer than ½. A rare, very long first episode can otherwise push
  # the policy so far that it never reaches the goal again.
  max_grad_norm: 256.0
  # The book steps the critic after every transition. One step for a long episode would overshoot.
  minibatches: 20
  critic:
    name: linear
    lr: 0.015625  # 2⁻⁶
