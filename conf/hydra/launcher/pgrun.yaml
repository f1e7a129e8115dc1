_target_: hydra_plugins.pgrun_launcher.PgrunLauncher
workers: null  # runs at a time on a CPU; null is one a core, up to 16
batch: null  # runs vmapped together on each device; null is what fits on a GPU, and none on a CPU
