# Needs the slurm extra. A job that is pre-empted or times out is queued again, and resumes.
defaults:
  - submitit_slurm

timeout_min: 60
cpus_per_task: 2
mem_gb: 4
max_num_timeout: 20
