"""Refuse a model in which JAX silently clamps an index, repeats a draw, or drops float64."""

import contextlib
import hashlib
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import jaxprs_in_params

from pgrun.core.errors import BadInput, format_source_line, with_own_line
from pgrun.envs.check import explained, sample_action
from pgrun.envs.model import EPISODE_CAP, State, once_for_each_shape
from pgrun.envs.observations import packed
from pgrun.tasks.task import Task
from pgrun.xla.call_sites import CallStack
from pgrun.xla.devices import as_arrays, call, shape_key
from pgrun.xla.instrumentation import (
    InstrumentedProgram,
    Perturbation,
    Records,
    Site,
    set_explicit_x64_mode,
)
from pgrun.xla.settings import pin_options

_MIN_STEP_COUNT, _UNLIMITED_STEP_COUNT = 16, 1024
_MAX_EPISODE_COUNT, _MIN_EPISODE_COUNT, _TRANSITION_BUDGET = 64, 4, 2**15
_SEED_OFFSET = 1_234_567_891
"""Keeps the trial's keys apart from any that a model creates from a small integer."""
_FLOAT64 = (
    "The model requests float64, but pgrun computes in float32. Remove the request, or compute "
    "the value with NumPy in prepared()."
)
_SPLIT_KEY = "Give each draw its own key: first_key, second_key = jax.random.split(key)."


def _observe(env: Task, state: State) -> tuple[Any, Array]:
    vector = packed(obs := env.observe(state))
    return vector if isinstance(obs, Array) else obs, vector


def _compute_transition(
    env: Task, keys: Array, state: State, start_kind: Array, is_start: Array
) -> tuple[State, Array, Any, Any]:
    """Return the next state, `terminated`, the outputs, and those that are void at an ending."""
    start = env.reset(keys[0])
    if env.gives("training_reset"):
        start = _select(start_kind, env.training_reset(keys[1]), start)
    state = _select(is_start, start, state)
    obs, vector = _observe(env, state)
    action = env.action_space.unpacked(sample_action(env, keys[2], obs, vector))
    next_state, reward, terminated = env.step(keys[3], state, action)
    outputs: list[Any] = [
        vector,
        reward,
        terminated,
        env.feasible(vector),
        env.moments(obs, action),
    ]
    outputs += [env.features(obs), env.action_features(obs), env.stakes(obs, action)]
    outputs += [env.to_value(obs, jnp.ones(())), action]
    if env.gives("from_action") and not isinstance(action, dict):
        outputs.append(env.from_action(obs, action))
    if type(env).optimal_action is not Task.optimal_action:
        outputs.append(env.optimal_action(obs))
    forecast = env.auxiliary(obs, _observe(env, next_state)[0]) if env.gives("auxiliary") else None
    return next_state, jnp.asarray(terminated), outputs, forecast


def _select(condition: Array, chosen: Any, otherwise: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)


def _trace_transition(env: Task) -> tuple[Any, Any]:
    def trace(*arguments: Any) -> Any:  # JAX would reuse the trace of an earlier option value.
        return _compute_transition(*arguments)

    state = jax.eval_shape(env.reset, jax.random.key(0))
    keys = jax.eval_shape(lambda: jax.random.split(jax.random.key(0), 4))
    return jax.make_jaxpr(trace, return_shape=True)(env, keys, state, True, True)


def _check_float64(jaxpr: Any, outer_stack: CallStack) -> None:
    for equation in jaxpr.eqns:
        atoms = *equation.invars, *equation.outvars
        if any(str(getattr(x.aval, "dtype", "")) in ("float64", "complex128") for x in atoms):
            line = outer_stack.extend(equation).user_line
            raise BadInput(_FLOAT64 + (format_source_line(*line) if line else ""))
        for body in jaxprs_in_params(equation.params):
            _check_float64(body, outer_stack.extend(equation))


def _trace_in_float32(env: Task) -> tuple[Any, Any]:
    """Return the jaxpr of a transition and its output shapes, unless `env` requests float64."""
    try:
        with set_explicit_x64_mode("error"):
            traced = _trace_transition(env)
    except ValueError as error:
        if "requested dtype" not in str(error):
            raise
        if "int64" not in str(error):
            raise BadInput(with_own_line(error, _FLOAT64)) from error
        # A request for int64 is harmless, but it ended the trace before any for float64.
        widened = traced = _trace_transition(env)
        with contextlib.suppress(Exception), set_explicit_x64_mode("allow"):
            widened = _trace_transition(env)  # It fails if int64 meets int32 in a loop or a cond.
        _check_float64(widened[0].jaxpr, CallStack())
    _check_float64(traced[0].jaxpr, CallStack())  # `jax.enable_x64` raises no error.
    return traced


def _find_changes(tree: Any, shape: tuple[int, ...]) -> Array:
    """Return where any leaf of `tree`, of shape (run, *shape, ...), differs from the first run.

    A NaN is no change: a perturbation can cause one in a term that a mask multiplies by 0.
    """
    is_changed = jnp.zeros(shape, bool)
    for leaf in jax.tree.leaves(tree):
        leaf = leaf.reshape(len(leaf), *shape, -1)
        is_changed |= ((leaf != leaf[:1]) & ~jnp.isnan(leaf)).any((0, -1))
    return is_changed


class _Trial:
    """Episodes of random actions through the instrumented transition of a model."""

    def __init__(self, env: Task) -> None:
        jaxpr, self._output_shapes = _trace_in_float32(env)
        paths = [path for path, _ in jax.tree.leaves_with_path(env)]
        names: list[str | None] = [f"env{jax.tree_util.keystr(path)}" for path in paths]
        names += [None] * (len(jaxpr.in_avals) - len(names))
        self._program = InstrumentedProgram(jaxpr, names)
        self.sites = self._program.sites

        # Without a time limit, an episode must be long enough to pass the end of any array.
        lengths = [max(aval.shape, default=0) for aval in (*jaxpr.in_avals, *jaxpr.consts)]
        episode_length = env.time_limit or _UNLIMITED_STEP_COUNT + max(lengths)
        self._time_limit = env.time_limit or EPISODE_CAP
        self._step_count = min(max(episode_length, _MIN_STEP_COUNT), EPISODE_CAP)
        episode_count = _TRANSITION_BUDGET // self._step_count
        self._episode_count = min(max(episode_count, _MIN_EPISODE_COUNT), _MAX_EPISODE_COUNT)

    def run(self, env: Task, site_index: Array, is_local: Array) -> tuple[Records, Array]:
        """Return the records, and whether perturbing the site changes an output, at each step.

        With `is_local`, the next state is an output, and each step starts from the unperturbed one.
        """
        slots, leaves = jnp.arange(self._episode_count), jax.tree.leaves(env)

        def advance(direction: Array, slot: Array, step: Array, state: State, time: Array) -> Any:
            # Half of the slots repeat one action, as random ones may always end an episode early.
            steps = jnp.array([step, step, step * (slot % 2), step])
            seeds = (steps * self._episode_count + slot) * 4 + jnp.arange(4) + _SEED_OFFSET
            inputs = jax.tree.leaves((jax.vmap(jax.random.key)(seeds), state))
            records, outputs = self._program.evaluate(
                Perturbation(site_index, direction), [*leaves, *inputs, slot % 4 > 1, time == 0]
            )
            structure: Any = jax.tree.structure(self._output_shapes)
            next_state, terminated, outputs, forecast = structure.unflatten(outputs)
            has_ended = terminated | (time + 1 == self._time_limit)
            forecast = jax.tree.map(lambda x: jnp.where(has_ended, 0, x), forecast)
            next_state = _select(has_ended, state, next_state)
            return (next_state, jnp.where(has_ended, 0, time + 1)), (outputs, forecast), records

        def advance_all(carry: Any, step: Array) -> Any:
            # `lax.map` runs the same machine code for each direction, so their rounding is equal.
            advance_slots = jax.vmap(advance, (None, 0, None, 0, 0))
            carry, outputs, records = jax.lax.map(
                lambda x: advance_slots(x[0], slots, step, *x[1]), (jnp.array([0, 1, -1]), carry)
            )
            is_changed = _find_changes(outputs, slots.shape)
            is_changed |= is_local & _find_changes(carry, slots.shape)
            carry = jax.tree.map(lambda x: jnp.where(is_local, x[:1], x), carry)
            return carry, (jax.tree.map(lambda x: x[0], records), is_changed)

        create_zeros = lambda x: jnp.zeros((3, self._episode_count, *x.shape), x.dtype)
        initial = jax.tree.map(create_zeros, (self._output_shapes[0], jnp.int32(0)))
        return jax.lax.scan(advance_all, initial, jnp.arange(self._step_count))[1]


_create_trial = once_for_each_shape(_Trial)  # type: ignore[arg-type]


def _format_site(site: Site) -> str:
    assert site.stack.user_line
    return format_source_line(*site.stack.user_line)


def _check_indices(env: Task, trial: _Trial, records: Records) -> None:
    faults = []
    for site_index, site in enumerate(trial.sites):
        if site.consumes_key or not records[site_index][..., 0].any():
            continue
        is_changed = call(trial.run, env, site_index, False)[1]
        if is_changed.any():
            step, slot = np.argwhere(is_changed)[0]
            history = records[site_index][: step + 1, slot]
            faults.append((step, site_index, history[history[:, 0] > 0][-1]))
    if faults:
        _, site_index, (_, index, axis, length) = min(faults)
        site = trial.sites[site_index]
        raise BadInput(
            f"Index {index} is out of range for {site.array_name or 'an array'}, which has length "
            f"{length}{f' on axis {axis}' * bool(axis)}. JAX would silently read another entry, or "
            "drop a write. Lengthen the array, or state the intent, as in "
            f'array.at[index].get(mode="clip").{_format_site(site)}'
        )


def _pack_keys(record: Any) -> np.ndarray:
    """Return the keys in `record` as integers of shape (step, slot, key), with 0 for none."""
    keys = np.ascontiguousarray(record).view(np.uint64).reshape(*record.shape[:2], -1)
    return keys[..., keys.any((0, 1))]


def _check_keys(env: Task, trial: _Trial, records: Records) -> None:
    # The other methods have no key, so a constant one is the only kind that they can use.
    keys = {
        site_index: _pack_keys(record)
        for site_index, record in records.items()
        if trial.sites[site_index].consumes_key
        and trial.sites[site_index].stack.has_function(r"(^|\.)(step|reset|training_reset)$")
    }
    liveness: dict[int, Any] = {}

    def is_live(mask: np.ndarray, *site_indices: int) -> bool:
        """Return whether all of `site_indices` change an output at a step that `mask` selects."""
        for site_index in site_indices if mask.any() else ():
            if site_index not in liveness:
                liveness[site_index] = call(trial.run, env, site_index, True)[1]
            mask = mask & liveness[site_index]
        return bool(mask.any())

    def count_matches(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return ((first[..., None] == second[..., None, :]) & (first[..., None] != 0)).sum((-1, -2))

    for site_index, data in keys.items():
        site, is_used = trial.sites[site_index], data.any(-1)
        # Constant at a step: equal in every pair of adjacent slots that consume a key there.
        is_shared = count_matches(data, np.roll(data, 1, 1)) > 0
        is_constant = (is_shared == (is_used & np.roll(is_used, 1, 1))).all(1, keepdims=True)
        if is_live(is_shared & is_constant, site_index):
            raise BadInput(
                "A random key is constant, so every episode would get the same draw. Use the key "
                "argument, with jax.random.split(key) for several draws, or move a constant to "
                f"prepared().{_format_site(site)}"
            )
        is_repeated = count_matches(data, data) > (data != 0).sum(-1)
        is_broadcast = site.is_unbatched_draw and site.stack.has_function(r"\bvmap_f$")
        if is_live(is_repeated | (is_used & is_broadcast), site_index):
            raise BadInput(
                "A random key is reused by each iteration of a loop or a vmap, so the draws are "
                f"not independent. Iterate over jax.random.split(key, count).{_format_site(site)}"
            )
    for first, second in itertools.combinations(keys, 2):
        if is_live(count_matches(keys[first], keys[second]) > 0, first, second):
            lines = dict.fromkeys(_format_site(trial.sites[i]) for i in (first, second))
            raise BadInput(
                "A random key is used twice, so the draws are not independent. "
                f"{_SPLIT_KEY}{''.join(lines)}"
            )


_checked_models: set[tuple[object, bytes]] = set()


def check_silent_faults(env: Task, is_new_model: bool = True) -> None:
    """Raise `BadInput` for a float64 request, or an index or a reused key that affects results.

    With `is_new_model=False`, `env` is a saved model with new parameters, which can introduce
    only an index out of range.
    """
    arrays = as_arrays(env)
    content = b"".join(leaf.tobytes() for leaf in jax.tree.leaves(arrays))
    identity = (shape_key(arrays), is_new_model), hashlib.sha256(content).digest()
    if identity in _checked_models:
        return
    try:
        with pin_options(), explained("Tracing the model"):
            trial = _create_trial(env)
    except BadInput:
        if is_new_model:
            raise
        return
    if trial.sites:
        records = call(trial.run, env, -1, False)[0]
        if is_new_model:
            _check_keys(env, trial, records)
        _check_indices(env, trial, records)
    _checked_models.add(identity)
