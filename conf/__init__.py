"""The Hydra configs, installed as pgrun.conf."""
