# Needs the ray extra, a running Ray instance, and a sweep folder that all its nodes share.
defaults:
  - ray

ray:
  init:
    address: auto
  remote:
    num_cpus: 1
    max_retries: 20
