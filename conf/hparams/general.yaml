# @package _global_
# The general values, with no preset
hparams: general
