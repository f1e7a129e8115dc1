"""Swept overrides as a space from which Optuna draws."""

import itertools
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.override_parser.types import IntervalSweep

from pgrun.cli.overrides import decimal_range, parse
from pgrun.core.errors import BadInput
from pgrun.storage.config import Config, get
from pgrun.storage.folder import INPUTS

_PROBED = 20


class Axis(NamedTuple):
    """One swept key. A range is drawn by its index, so that its values stay exact decimals."""

    override: str

    @property
    def key(self) -> str:
        return parse(self.override).get_key_element()

    @property
    def _interval(self) -> Any:
        value = parse(self.override).value()
        return value if isinstance(value, IntervalSweep) else None

    def distribution(self) -> Any:
        from optuna import distributions

        override = parse(self.override)
        if interval := self._interval:
            low, high, log = interval.start, interval.end, "log" in interval.tags
            if not (0 if log else -float("inf")) < low < high:
                raise BadInput(
                    f"{self.override}: an interval must rise, from above 0 if it is log."
                )
            if isinstance(low, int) and isinstance(high, int):
                return distributions.IntDistribution(low, high, log)
            return distributions.FloatDistribution(low, high, log)
        if override.is_range_sweep():
            return distributions.IntDistribution(0, decimal_range(override)[2] - 1)
        if hasattr(override.value(), "include"):
            raise BadInput(f"{self.override} is not a list of values.")
        return distributions.CategoricalDistribution(list(override.sweep_string_iterator()))

    def typed(self, drawn: Any) -> str:
        if parse(self.override).is_range_sweep():
            low, step, _ = decimal_range(parse(self.override))
            drawn = low + drawn * step
        return f"{self.key}={drawn}"

    def recover_value(self, config: Config, drawn: Any) -> Any:
        """Return the value that made a trial's saved `config`, or `drawn` if that cannot tell."""
        saved = get(config, self.key.lstrip("+"))
        if self._interval:
            return saved
        if parse(self.override).is_range_sweep():
            low, step, _ = decimal_range(parse(self.override))
            return round((saved - float(low)) / float(step))

        def is_match(choice: str) -> bool:
            value = parse(f"key={choice}").value()
            if isinstance(saved, str) and saved.startswith(f"{INPUTS}/"):
                return Path(str(value)).name == Path(saved).name
            return value == (saved.get("name") if isinstance(saved, dict) else saved)

        matches = list(filter(is_match, self.distribution().choices))
        return drawn if drawn in matches or not matches else matches[0]

    def probes(self) -> list[str]:
        """Values that between them would show a wrong one: those listed, or the ends."""
        distribution = self.distribution()
        if hasattr(distribution, "choices"):
            return list(map(self.typed, distribution.choices[:_PROBED]))
        inner = () if self._interval else itertools.islice(range(distribution.high), 1, _PROBED)
        return list(map(self.typed, (distribution.low, *inner, distribution.high)))


def split(overrides: list[str]) -> tuple[list[str], list[Axis]]:
    """The fixed overrides and the swept ones. Of two for one key, the later counts."""
    latest = {parse(text).key_or_group: text for text in overrides}.values()
    swept = [text for text in latest if parse(text).is_sweep_override()]
    if not swept:
        raise BadInput(
            "A search needs a key to vary, as in 'algo.lr=tag(log,interval(1e-4,1e-2))'."
        )
    return [text for text in latest if text not in swept], list(map(Axis, swept))


def probe_jobs(fixed: list[str], axes: list[Axis]) -> list[list[str]]:
    probes = [axis.probes() for axis in axes]
    return [
        fixed + [values[i % len(values)] for values in probes] for i in range(max(map(len, probes)))
    ]
