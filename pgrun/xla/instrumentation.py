"""Evaluate a jaxpr while recording its indices and random keys, and perturbing one result.

JAX's checkers report every index that is out of range and every key that is consumed twice, even
in a value that `jnp.where` discards. Perturbing a result shows whether the outputs depend on it.
"""

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax._src import config
from jax.extend.core import JaxprEqn, Literal, jaxpr_as_fun, jaxprs_in_params

from pgrun.xla.call_sites import CallStack, is_jax_file

_RECORDED_KEY_COUNT = 4
"""Of a batch of keys that one call consumes."""
_MAX_ITERATIONS = 1000
"""Of a while loop, which a perturbation can keep from terminating."""
_INLINED = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2"}
_NAME_PRESERVING = {"convert_element_type", "stage", "squeeze", "slice", "dynamic_slice", "gather"}


class Perturbation(NamedTuple):
    site_index: Array
    direction: Array
    """−1 or 1, or 0 for no perturbation."""


Records = dict[int, Array]
"""By site index. For an index: is_out_of_range, the index, the axis and its length. For a key:
the data of the first and the last keys consumed, which are 0 until there are such keys."""
Evaluator = Callable[[Perturbation, Records, Sequence[Any]], tuple[Records, list[Any]]]


@dataclasses.dataclass(frozen=True)
class Site:
    """An equation that indexes an array or consumes a random key."""

    stack: CallStack
    consumes_key: bool
    array_name: str | None = None
    is_unbatched_draw: bool = False

    def create_record(self) -> Array:
        if self.consumes_key:
            return jnp.zeros((2, _RECORDED_KEY_COUNT, 2), jnp.uint32)
        return jnp.zeros(4, jnp.int32)


def set_explicit_x64_mode(mode: str) -> AbstractContextManager[None]:
    """Make this thread `"allow"` a request for a 64-bit dtype, or raise an `"error"` at one."""
    return config.explicit_x64_dtypes(config.ExplicitX64Mode[mode.upper()])


def _is_key(value: Any) -> bool:
    return jax.dtypes.issubdtype(getattr(value, "dtype", bool), jax.dtypes.prng_key)


def _change_keys(keys: Array) -> Array:
    """Return other keys. This compiles much faster than `fold_in` does."""
    data = jax.random.key_data(keys) + jnp.uint32(0x9E3779B9)
    return jax.random.wrap_key_data(data, impl=jax.random.key_impl(keys))


def _perturb(value: Array, mask: Array, direction: Array) -> Array:
    """Change `value` where `mask` is set. It stays finite, so that a product with 0 is still 0."""
    if _is_key(value):
        changed = _change_keys(value)
    elif value.dtype == bool:
        changed = ~value
    elif jnp.issubdtype(value.dtype, jnp.integer):
        changed = value + direction.astype(value.dtype)
    else:
        changed = jnp.where(direction > 0, 3 * abs(value) + 1, value / 3 - (value <= 0))
        changed = jnp.nan_to_num(changed.astype(value.dtype), nan=1.0)
    return jnp.where(mask & (direction != 0), changed, value)


def _find_out_of_range(equation: JaxprEqn, inputs: Sequence[Any]) -> tuple[Array, Array]:
    """Return the record of an indexing equation, and the mask of the results that it affects."""
    name, params, shape = equation.primitive.name, equation.params, np.shape(inputs[0])
    if name.startswith("dynamic_"):
        sizes = params["slice_sizes"] if name == "dynamic_slice" else np.shape(inputs[1])
        axes, indices = range(len(shape)), jnp.array(inputs[-len(shape) :], jnp.int32)
    elif name == "gather":
        sizes, indices = params["slice_sizes"], inputs[1]
        axes = params["dimension_numbers"].start_index_map
    else:
        numbers, indices = params["dimension_numbers"], inputs[1]
        axes = numbers.scatter_dims_to_operand_dims
        collapsed = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
        windows = iter(np.shape(inputs[2])[axis] for axis in numbers.update_window_dims)
        sizes = [1 if axis in collapsed else next(windows) for axis in range(len(shape))]
    first = jnp.asarray(indices, jnp.int32).reshape(-1, len(axes))
    lengths, widths = (np.array([[size[axis] for axis in axes]]) for size in (shape, sizes))
    is_outside = (first < 0) | (first + widths > lengths)
    # JAX has already added the length to a negative index.
    index = jnp.where(first < 0, first - lengths, first + widths - 1)
    fields = jnp.broadcast_arrays(is_outside, index, np.array([axes]), lengths)
    record = jnp.stack(fields).reshape(4, -1)[:, is_outside.argmax()]
    if name != "gather":
        return record, is_outside.any()
    fill = params | {"mode": lax.GatherScatterMode.FILL_OR_DROP, "fill_value": True}
    return record, equation.primitive.bind(jnp.zeros(shape, bool), indices, **fill)


def _record_keys(record: Array, keys: Array) -> Array:
    data = jax.random.key_data(keys).reshape(keys.size, -1)[:_RECORDED_KEY_COUNT, :2]
    # The data of jax.random.key(0) is 0, which marks an unused entry.
    data = jnp.pad(~data, ((0, _RECORDED_KEY_COUNT - len(data)), (0, 0)))
    return jnp.where(record[0].any(), record.at[1].set(data), record.at[0].set(data))


class InstrumentedProgram:
    """`closed_jaxpr` with a `Site` at each call from user code that indexes or consumes a key."""

    def __init__(self, closed_jaxpr: Any, input_names: Sequence[str | None]) -> None:
        self.sites: list[Site] = []
        self._evaluate = self._instrument_jaxpr(closed_jaxpr, input_names, CallStack(), False)

    def evaluate(self, perturbation: Perturbation, inputs: list[Any]) -> tuple[Records, list[Any]]:
        records = {index: site.create_record() for index, site in enumerate(self.sites)}
        return self._evaluate(perturbation, records, inputs)

    def _instrument_jaxpr(
        self, closed: Any, input_names: Sequence[str | None], stack: CallStack, inside_jax: bool
    ) -> Evaluator:
        """With `inside_jax`, this is the body of an indexing function of JAX, such as `take`."""
        jaxpr = getattr(closed, "jaxpr", closed)
        names = dict(zip(map(id, jaxpr.invars), input_names, strict=True))
        evaluators = []
        for equation in jaxpr.eqns:
            operand_names = [names.get(id(variable)) for variable in equation.invars]
            if equation.primitive.name in _NAME_PRESERVING:
                names[id(equation.outvars[0])] = operand_names[0]
            evaluators.append(self._instrument_equation(equation, operand_names, stack, inside_jax))

        def evaluate(perturbation: Perturbation, records: Records, inputs: Sequence[Any]) -> Any:
            values = dict(zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True))
            values.update(zip(jaxpr.invars, inputs, strict=True))
            read = lambda atoms: [a.val if isinstance(a, Literal) else values[a] for a in atoms]
            for equation, evaluator in zip(jaxpr.eqns, evaluators, strict=True):
                records, outputs = evaluator(perturbation, records, read(equation.invars))
                values.update(zip(equation.outvars, outputs, strict=True))
            return records, read(jaxpr.outvars)

        return evaluate

    def _instrument_equation(
        self, equation: JaxprEqn, names: list[str | None], outer_stack: CallStack, inside_jax: bool
    ) -> Evaluator:
        primitive, params = equation.primitive.name, equation.params

        def bind(_: Perturbation, records: Records, inputs: Sequence[Any]) -> Any:
            outputs = equation.primitive.bind(*inputs, **params)
            return records, outputs if equation.primitive.multiple_results else [outputs]

        if primitive == "random_clone":  # The user's statement that a second use is intended.
            return lambda _, records, inputs: (records, [_change_keys(inputs[0])])
        is_indexing = primitive.startswith(("gather", "scatter", "dynamic_"))
        is_random = primitive in ("random_bits", "random_split", "random_gamma")
        bodies = list(jaxprs_in_params(params))
        if not (is_indexing or is_random or bodies):
            return bind
        stack = outer_stack.extend(equation)
        jit_file = (bodies[0].debug_info.func_filename or "") if primitive == "jit" else ""
        is_jax_jit = is_jax_file(jit_file)
        keys = [variable.aval for variable in equation.invars if _is_key(variable.aval)]

        if is_indexing:
            has_indices = equation.outvars[0].aval.size and equation.invars[-1].aval.size  # type: ignore[attr-defined]
            is_site = has_indices and (inside_jax or stack.is_unguarded_indexing())
            return self._add_site(equation, bind, Site(stack, False, names[0])) if is_site else bind
        if is_random or (is_jax_jit and keys and "random" in jit_file):
            is_unbatched = keys[0].shape == () and primitive != "random_split"  # type: ignore[attr-defined]
            return self._add_site(equation, bind, Site(stack, True, None, is_unbatched))
        if is_jax_jit and not stack.is_unguarded_indexing(params["name"]):
            return bind

        def instrument(body: Any, input_names: Sequence[str | None]) -> Evaluator:
            return self._instrument_jaxpr(body, input_names, stack, inside_jax or is_jax_jit)

        if primitive in _INLINED:
            return instrument(params.get("jaxpr") or params["call_jaxpr"], names)
        if primitive == "cond":
            return _instrument_cond([instrument(body, names[1:]) for body in params["branches"]])
        if primitive == "scan":
            return _instrument_scan(equation, instrument(params["jaxpr"], names))
        # Under vmap, a while loop has a vector of conditions, which `lax.while_loop` does not take.
        if primitive == "while" and not params["cond_jaxpr"].out_avals[0].shape:
            body_names = names[params["cond_nconsts"] :]
            return _instrument_while(equation, instrument(params["body_jaxpr"], body_names))
        return bind

    def _add_site(self, equation: JaxprEqn, bind: Evaluator, site: Site) -> Evaluator:
        if site.stack.user_line is None:
            return bind
        site_index = len(self.sites)
        self.sites.append(site)

        def evaluate(perturbation: Perturbation, records: Records, inputs: Sequence[Any]) -> Any:
            mask = perturbation.site_index == site_index
            if site.consumes_key:
                record = _record_keys(records[site_index], next(filter(_is_key, inputs)))
            else:
                record, is_affected = _find_out_of_range(equation, inputs)
                record, mask = jnp.where(record[0], record, records[site_index]), mask & is_affected
            outputs = bind(perturbation, records, inputs)[1]
            outputs = [_perturb(output, mask, perturbation.direction) for output in outputs]
            return records | {site_index: record}, outputs

        return evaluate


def _instrument_cond(branches: list[Evaluator]) -> Evaluator:
    return lambda perturbation, records, inputs: lax.switch(
        inputs[0], branches, perturbation, records, inputs[1:]
    )


def _instrument_scan(equation: JaxprEqn, body: Evaluator) -> Evaluator:
    def count_unstacked(variables: Sequence[Any], body_avals: Sequence[Any]) -> int:
        return sum(v.aval.ndim == aval.ndim for v, aval in zip(variables, body_avals, strict=True))

    params = equation.params
    carry_count = count_unstacked(equation.outvars, params["jaxpr"].out_avals)
    carry_end = count_unstacked(equation.invars, params["jaxpr"].in_avals)

    def evaluate(perturbation: Perturbation, records: Records, inputs: Sequence[Any]) -> Any:
        constants = inputs[: carry_end - carry_count]

        def iterate(carry: Any, slices: list[Any]) -> Any:
            records, outputs = body(perturbation, carry[0], [*constants, *carry[1], *slices])
            return (records, outputs[:carry_count]), outputs[carry_count:]

        initial = records, list(inputs[len(constants) : carry_end])
        (records, carry), stacked = lax.scan(
            iterate, initial, list(inputs[carry_end:]), params["length"], params["reverse"]
        )
        return records, [*carry, *stacked]

    return evaluate


def _instrument_while(equation: JaxprEqn, body: Evaluator) -> Evaluator:
    condition, body_start = equation.params["cond_jaxpr"], equation.params["cond_nconsts"]
    carry_start = body_start + equation.params["body_nconsts"]

    def evaluate(perturbation: Perturbation, records: Records, inputs: Sequence[Any]) -> Any:
        def should_continue(carry: Any) -> Array:
            arguments = *inputs[:body_start], *carry[1]
            return jaxpr_as_fun(condition)(*arguments)[0] & (carry[2] < _MAX_ITERATIONS)

        def iterate(carry: Any) -> Any:
            arguments = [*inputs[body_start:carry_start], *carry[1]]
            return *body(perturbation, carry[0], arguments), carry[2] + 1

        initial = records, list(inputs[carry_start:]), 0
        return lax.while_loop(should_continue, iterate, initial)[:2]

    return evaluate
