"""Mistakes in a first draft of a model, with which it would train as something else.

Only new runs are refused for these: a saved run opens as it was written.
"""

import ast
import inspect
import sys
import types
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pgrun.core.errors import USER_MODULES, BadInput
from pgrun.envs.environment import Environment
from pgrun.tasks.task import Task
from pgrun.xla.call_sites import find_calls

_LIKE_A_DISCOUNT = {"beta", "betta", "β", "gamma", "γ", "disc", "df"}
_GENERATORS = ("numpy.random", "random", "_random")
_LIBRARIES = (sys.prefix, sys.base_prefix, "<")
_FEWEST_DIGITS = 2e-5
"""Rewards that differ by less than this share of their size have under three digits left."""


def _called(node: ast.expr, frame: types.FrameType) -> Any:
    """What a dotted name stands for in a frame, found without running any code."""
    if isinstance(node, ast.Name):
        return frame.f_locals.get(node.id, frame.f_globals.get(node.id))
    if isinstance(node, ast.Attribute):
        owner = _called(node.value, frame)
        if isinstance(owner, types.ModuleType):
            return getattr(owner, node.attr, None)
        return owner if _is_generator(owner) else inspect.getattr_static(owner, node.attr, None)
    return None


def _is_generator(thing: Any) -> bool:
    owner = thing.__self__ if inspect.isroutine(thing) and hasattr(thing, "__self__") else thing
    homes = (getattr(thing, "__module__", "") if callable(thing) else "", type(owner).__module__)
    return any(f"{home}.".startswith(f"{name}.") for home in homes for name in _GENERATORS)


def _frozen_draws(env: Environment) -> list[str]:
    """The lines that draw outside JAX while `reset` and `step` are traced."""
    found = []

    def watch(frame: types.FrameType, event: str, _: Any) -> Any:
        file, line = frame.f_code.co_filename, frame.f_lineno
        own = frame.f_globals.get("__name__", "").startswith(USER_MODULES)
        if not own and (file.startswith(_LIBRARIES) or "site-packages" in file):
            return None
        for call in find_calls(file) if event == "line" else ():
            from_scipy = getattr(call.func, "attr", "") == "rvs"
            if call.lineno == line and (from_scipy or _is_generator(_called(call.func, frame))):
                found.append(f"{ast.unparse(call.func)} ({file}, line {line})")
        return watch

    def play(key: jax.Array) -> None:
        traced.training_reset(key)
        traced.observe(traced.step_packed(key, traced.reset(key), env.action_space.zero())[0])

    debugger, traced = sys.gettrace(), jax.tree.map(jnp.asarray, env)
    sys.settrace(watch)
    try:
        jax.eval_shape(play, jax.random.key(0))
    finally:
        sys.settrace(debugger)
    return found


_cleared: set[type] = set()


def check_draft(env: Task, rewards: np.ndarray) -> None:
    """`rewards` are those of a few random steps."""
    if type(env) not in _cleared and (draws := _frozen_draws(env)):
        raise BadInput(
            f"{draws[0]} would be drawn once, when the model is compiled, and stay the same for "
            "ever. Draw from the key, as in jax.random.normal(key), or move a constant out of the "
            "method."
        )
    _cleared.add(type(env))
    if env.gives("to_action") != env.gives("from_action"):
        raise BadInput("to_action and its inverse, from_action, must be defined together.")
    own = sorted(set(dir(env)) - set(dir(Environment)))
    meant = [n for n in own if n.lower() in _LIKE_A_DISCOUNT or "discount" in n.lower()]
    if meant and not env.states_discount:
        raise BadInput(
            f"The model has {meant[0]} but no discount, so it would be trained at {env.discount}. "
            f"Add a property discount that returns self.{meant[0]}, or else a line such as "
            f"discount = {env.discount}."
        )
    if 0 < np.ptp(rewards) < _FEWEST_DIGITS * np.abs(rewards).max():
        raise BadInput(
            f"The rewards are all close to {rewards.mean():.7g}, and in float32 that constant "
            "swamps their differences. Leave it out: for CRRA utility near 1, use "
            "jnp.expm1((1 - crra) * jnp.log(c)) / (1 - crra)."
        )
