"""The run folder: its format and migrations, checkpoints, logs, input files, locks and trust."""
