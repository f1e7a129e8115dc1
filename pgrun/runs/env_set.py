"""Applies the `hydra.job.env_set` that a run records. Nothing here imports JAX."""

import contextlib

from hydra.core.utils import env_override

from pgrun.storage.config import Job, get_env_set
from pgrun.storage.trust import check_trust


def get_trusted_env_set(job: Job) -> dict[str, str]:
    """Return the variables that `job` records, or raise `BadInput` if they are a stranger's."""
    if variables := get_env_set(job.config):
        check_trust(job)
    return variables


def apply_env_set(job: Job) -> contextlib.AbstractContextManager[None]:
    """Set the variables that `job` records, for the whole process."""
    return env_override(get_trusted_env_set(job))
