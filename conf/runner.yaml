# Where runs go and what launches them. Shared by new runs and reproduced ones.
defaults:
  - _self_
  - override /hydra/launcher: pgrun

hydra:
  job:
    name: pgrun
    chdir: false
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}
  sweep:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}-sweep
  output_subdir: null
  job_logging:
    root:
      handlers: []
    handlers:
      file:
        delay: true
