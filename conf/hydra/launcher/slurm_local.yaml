# Needs the slurm extra. The same path as `slurm`, with all the jobs at once on this machine.
defaults:
  - submitit_local

timeout_min: 1440
