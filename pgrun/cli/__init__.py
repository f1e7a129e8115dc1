"""The commands, their composition through Hydra, and the messages that users read."""
