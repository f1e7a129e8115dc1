"""The text of overrides, in Hydra's grammar."""

import functools
import itertools
import math
from decimal import Decimal
from typing import cast

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString, RangeSweep
from hydra.errors import HydraException

from pgrun.core.errors import BadInput

MAX_SWEEP_JOBS = 100_000


@functools.lru_cache(4096)
def parse(text: str) -> Override:
    try:
        return OverridesParser.create().parse_override(text)
    except HydraException as error:
        raise BadInput(
            f"Cannot read {text!r}: expected key=value. A value with other characters than "
            "letters, digits and _-./: needs quotes that reach pgrun, as in \"key='a b'\"."
        ) from error


def quoted(text: object) -> str:
    """Text as a value, in which nothing has a meaning."""
    return QuotedString(str(text).replace("${", r"\${"), Quote.single).with_quotes()


def is_hydra_key(text: str) -> bool:
    return parse(text).key_or_group.startswith(("hydra.", "hydra/"))


def for_hydra(overrides: list[str]) -> list[str]:
    """Hydra refuses a key that it has not seen, such as a parameter of the user's own class."""
    return [
        f"++{text.lstrip('+')}" if text.lstrip("+").startswith(("env.", "algo.")) else text
        for text in overrides
    ]


def single_value(override: Override) -> object:
    if override.is_sweep_override():
        raise BadInput(f"{override.input_line} lists several values. To sweep over them, add -m.")
    return override.value()


def decimal_range(override: Override) -> tuple[Decimal, Decimal, int]:
    """The lowest value, the step up and the count. In decimal, where 3 × 0.3 is not below 0.9."""
    sweep = cast(RangeSweep, override.value())
    start, stop, step = (Decimal(str(x)) for x in (sweep.start, sweep.stop, sweep.step))
    count = math.ceil((stop - start) / step) if step else 0
    if count < 1:
        raise BadInput(f"{override.input_line} has no values: a range excludes its end.")
    return min(start, start + (count - 1) * step), abs(step), count


def expand(overrides: list[str]) -> list[list[str]]:
    """The grid of a sweep. Of two overrides of one key, the later counts."""
    axes: dict[str, list[str]] = {}
    for text in overrides:
        override = parse(text)
        key = override.get_key_element()
        if not override.is_sweep_override():
            axes[override.key_or_group] = [text]
        elif override.is_discrete_sweep() and not hasattr(override.value(), "include"):
            count = decimal_range(override)[2] if override.is_range_sweep() else math.inf
            most = int(min(count, MAX_SWEEP_JOBS + 1))
            values = itertools.islice(override.sweep_string_iterator(), most)
            axes[override.key_or_group] = [f"{key}={value}" for value in values]
        else:
            hint = "An interval needs hydra/sweeper=search."
            raise BadInput(f"{text} is not a list of values. {hint}")
    if not 0 < math.prod(map(len, axes.values())) <= MAX_SWEEP_JOBS:
        raise BadInput(f"A sweep must have between 1 and {MAX_SWEEP_JOBS:,} jobs.")
    return [list(job) for job in itertools.product(*axes.values())]
