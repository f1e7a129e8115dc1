"""The keys at the top of a config."""

import re
from typing import Annotated

from msgspec import Meta

from pgrun.core.errors import BadInput
from pgrun.core.node import Node, NonNegative
from pgrun.kernels.choice import Kernels
from pgrun.runs.build import build
from pgrun.runs.targets import Find
from pgrun.storage.config import Config, Job
from pgrun.storage.trust import may_upload

_GROUPS = ("algo", "env", "policy", "provenance")
_MAX_TAGS = 64
_PROJECT = r"([\w.-]+/)?[^/\\#?%:,]{1,128}"


class Search(Node):
    metric: str | None
    higher_is_better: bool | None
    fresh_seeds: Annotated[int, Meta(ge=1, le=1000)]
    prune: bool
    cutoffs: tuple[float | None, ...]


class RunSettings(Node):
    name: str | None
    tags: tuple[str, ...]
    seed: Annotated[int, Meta(ge=0, lt=2**32)]
    total_steps: Annotated[int, Meta(ge=1, le=10**12)] | None
    total_iterations: Annotated[int, Meta(ge=1, le=10**9)] | None
    init: str | None
    extends: str | None
    hparams: str
    kernels: Kernels | None
    report: bool
    wandb: str | None
    audit: bool | None
    evaluations: Annotated[int, Meta(ge=1, le=1000)]
    eval_episodes: Annotated[int, Meta(ge=1, le=10**6)]
    population: Annotated[int, Meta(ge=16, le=10**5)]
    log_rows: Annotated[int, Meta(ge=1, le=10**6)]
    checkpoint_seconds: NonNegative
    search: Search
    find: Find


def _label(key: str, value: object, longest: int) -> str:
    """Hydra reads `name=1` as a number."""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if isinstance(value, list | dict | None) or not (text.strip() and text.isprintable()):
        raise BadInput(f"{key}={value!r:.60} is not valid: a label is one line of text.")
    if len(text) > longest:
        raise BadInput(f"{key}={text[:30]}… is longer than the limit of {longest} characters.")
    return text


def _tidy_labels(config: Config) -> None:
    name, tags = config["name"], config["tags"]
    tags = tags if isinstance(tags, list) else [] if tags is None else [tags]
    if len(tags) > _MAX_TAGS:
        raise BadInput(f"A run may have {_MAX_TAGS} tags, not {len(tags):,}.")
    config["name"] = None if name is None else _label("name", name, 128)
    config["tags"] = list(dict.fromkeys(_label("tags", tag, 64) for tag in tags))


def run_settings(job: Job, config: Config) -> RunSettings:
    _tidy_labels(config)
    if config["wandb"] is not None:
        if not (isinstance(config["wandb"], str) and re.fullmatch(_PROJECT, config["wandb"])):
            raise BadInput(
                f"wandb={config['wandb']} is not valid: it must be PROJECT or ENTITY/PROJECT."
            )
        config["wandb"] = config["wandb"] if may_upload(job) else None
    given = [key for key in ("total_steps", "total_iterations") if config.get(key) is not None]
    typed = [key for key in given if key in job.typed]
    if len(typed) > 1 or not given:
        raise BadInput("Give one of total_steps and total_iterations.")
    budget = (typed or given)[-1]
    config |= {key: None for key in given if key != budget}
    settings = build(RunSettings, {k: v for k, v in config.items() if k not in _GROUPS}, "")
    config[budget] = getattr(settings, budget)
    return settings
