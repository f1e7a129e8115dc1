"""Which saved settings would run code, read files or download data of a stranger's choosing."""

import contextlib
import json
from pathlib import Path

from pgrun.core.errors import BadInput
from pgrun.storage.arguments import TABLE_REFERENCE, map_path_arguments
from pgrun.storage.config import ENV_SET, Config, Job, get, get_env_set, leaves
from pgrun.storage.folder import CONFIG, INPUTS, RunFolder
from pgrun.storage.inputs import CODE_KEYS, RUN_KEYS, input_keys, locate, split_suffix
from pgrun.storage.own_marks import is_marked, mark_as_own
from pgrun.storage.read_log import ReadLog, get_log_directory, has_saved_log
from pgrun.storage.sources import digest, read_sources

_OWN_CLASSES = ("pgrun.algorithms.", "pgrun.tasks.")
_DOWNLOADING = ("MNISTBandit",)
"""Of all that gymnax and Gymnasium register."""


def _risky_keys(config: Config) -> list[str]:
    env = config["env"]
    targets = [key for key in ("algo._target_", "env._target_") if get(config, key) is not None]
    keys = [key for key in targets if not str(get(config, key)).startswith(_OWN_CLASSES)]
    keys += [key for key in CODE_KEYS if get(config, key) is not None]
    if "gymnasium" in str(env.get("_target_")).lower():
        # Gymnasium imports `module:Name`, and text among its arguments can name a file.
        arguments = {k: v for k, v in env.items() if k not in ("_target_", "name", "id")}
        keys += [f"env.{k}" for k, v in arguments.items() if '"' in json.dumps(v, default=str)]
        keys += ["env.id"] if ":" in str(env.get("id")) else []
    if any(name in str(env.get("id")) for name in _DOWNLOADING):
        keys.append("env.id")
    # A variable such as PYTHONPATH or LD_PRELOAD loads code.
    return keys + [ENV_SET] * bool(get_env_set(config))


def _locate_code(job: Job) -> dict[str, Path]:
    return {key: locate(job, key) for key in CODE_KEYS if get(job.config, key) is not None}


def _describe_code(job: Job, has_read_logs: bool = True) -> str:
    """Return a text that is equal for jobs which run the same code on the same text and files.

    Without `has_read_logs` it is the text that release 0.2.0 marked, which leaves tables out.
    """
    excluded_keys = set(input_keys(job))
    named = {key: get(job.config, key) for key in ("algo._target_", *_risky_keys(job.config))}
    env = leaves(job.config["env"], "env.")
    named |= {k: v for k, v in env if '"' in json.dumps(v, default=str) and k not in excluded_keys}
    for key, source in _locate_code(job).items():
        suffix = split_suffix(key, str(named[key]))[1]
        named[key] = digest(read_sources(source)) + suffix + " with reads" * has_read_logs
    arguments = map_path_arguments(job, lambda x: x.hash_content() + x.column)
    if has_read_logs or "_target_" in job.config["env"]:
        named |= arguments
    else:
        is_table = lambda key: key in arguments and TABLE_REFERENCE.fullmatch(str(named[key]))
        named = {key: value for key, value in named.items() if not is_table(key)}
    if str(named["algo._target_"]).startswith(_OWN_CLASSES) or named["algo._target_"] is None:
        del named["algo._target_"]
    return repr(sorted(named.items()))


def remember(job: Job) -> None:
    """Record what the user chose to run. A stranger's folder stays a stranger's."""
    saved = job.saved or job
    own = job.origin is None or not _risky_keys(saved.config) or _is_own(saved)
    if own and _risky_keys(job.config):
        mark_as_own(_describe_code(job))


def _is_own(job: Job) -> bool:
    with contextlib.suppress(BadInput, OSError):
        sources = _locate_code(job).values()
        logs = [ReadLog.load(get_log_directory(path)) for path in sources if has_saved_log(path)]
        description = _describe_code(job, has_read_logs=len(logs) == len(sources))
        return is_marked(description) and all(log.is_own() for log in logs)
    return False


def check_trust(job: Job) -> None:
    """What the user typed, now or for an earlier run, is their own. The rest may not be."""
    if job.origin is None or job.trust or not _risky_keys(job.config):
        return
    if _is_own(job.saved or job):
        return
    for key in _risky_keys(job.config):
        # Hydra's keys are never in `typed`, so the saved config tells where the variables are from.
        is_typed = (
            not get_env_set((job.saved or job).config) if key == ENV_SET else key in job.typed
        )
        if not is_typed:
            raise BadInput(
                f"{job.origin} has {key}={get(job.config, key)}, which can run code, read files "
                "or download data. If you trust the folder, pass --trust (in Python, trust=True)."
            )


def may_upload(job: Job) -> bool:
    """A stranger's config could name a project of theirs, and would get this user's results."""
    project = f"wandb={job.config['wandb']}"
    if job.origin is None or "wandb" in job.typed:
        mark_as_own(project)
        return True
    return job.trust or is_marked(project)


def needs_trust(folder: RunFolder) -> bool:
    # A copied data file can also be named config.yaml.
    copies = (path.parent for path in (folder.path / INPUTS).rglob(CONFIG))
    inputs = [RunFolder(path, trust=True) for path in copies if path.name in RUN_KEYS]
    jobs = (run.job() for run in (folder, *inputs))
    return any(_risky_keys(job.config) and not _is_own(job) for job in jobs)
