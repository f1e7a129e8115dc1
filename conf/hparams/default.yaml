# @package _global_
# The tuned preset for this algorithm and environment, else the general values
hparams: default
