"""The `algo` group of a config: one of pgrun's methods, or the user's own."""

import jax

from pgrun.core.errors import BadInput
from pgrun.envs.check import explained
from pgrun.learning.algorithm import Algorithm
from pgrun.learning.loop import Program, iterate, start
from pgrun.runs.build import target_class
from pgrun.runs.user_code import is_own, own_object
from pgrun.storage.config import CUSTOM, Job, get
from pgrun.storage.trust import check_trust
from pgrun.xla.devices import as_arrays

_PACKAGE = "pgrun.algorithms."


def base_method(cls: type) -> str | None:
    """The name of the nearest of pgrun's methods among a class's ancestors."""
    modules = (parent.__module__ for parent in cls.__mro__ if issubclass(parent, Algorithm))
    return next(
        (name.removeprefix(_PACKAGE) for name in modules if name.startswith(_PACKAGE)), None
    )


def method_class(job: Job) -> type[Algorithm]:
    if get(job.config, "algo.name") != CUSTOM:
        return target_class(job, "algo", Algorithm)
    check_trust(job)
    fits = lambda value: isinstance(value, type) and is_own(value) and bool(base_method(value))
    what = "FILE.py:ClassName, naming a subclass of a method such as pgrun.PPO"
    cls = getattr(*own_object(job, "algo.path", fits, what))
    if not (job.with_base or issubclass(cls, base := target_class(job, "algo", Algorithm))):
        raise BadInput(
            f"A saved run keeps its method, so {cls.__name__} must subclass {base.__name__}."
        )
    return cls


def check_own_method(program: Program) -> None:
    """Trace one iteration, so that a slip is refused before there is a folder."""
    with explained(f"Running {type(program.algorithm).__name__}"):
        jax.eval_shape(lambda program: iterate(program, start(program)), as_arrays(program))
