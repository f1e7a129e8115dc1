"""`pgrun find`: intervals and targets become the `find` keys of an otherwise ordinary run."""

import dataclasses
import json

from pgrun.cli.commands import execute
from pgrun.cli.overrides import is_hydra_key, parse
from pgrun.cli.request import Request, hydra_parser
from pgrun.core.errors import BadInput, suggestion


def _weights(given: list[str], targets: list[str]) -> list[float | None]:
    names, weights = [text.partition("=")[0] for text in targets], {}
    for name, _, value in (text.partition("=") for text in given):
        if name not in names:
            raise BadInput(f"--weight {name} names no --target. {suggestion(name, names)}")
        try:
            weights[name] = float(value)
        except ValueError as error:
            raise BadInput(f"--weight {name}={value} must be NAME=NUMBER.") from error
    return [weights.get(name) for name in names]


def find(arguments: list[str]) -> None:
    parser = hydra_parser()
    parser.add_argument("--target", action="append", default=[])
    parser.add_argument("--weight", action="append", default=[])
    request = Request.of(flags := parser.parse_intermixed_args(arguments))
    kept, intervals = [], {}
    for text in request.overrides:
        if not is_hydra_key(text) and (override := parse(text)).is_interval_sweep():
            intervals[override.key_or_group] = dataclasses.asdict(override.value())  # type: ignore[arg-type]
        else:
            kept.append(text)
    if both := set(intervals) & {parse(text).key_or_group for text in kept}:
        raise BadInput(f"{min(both)} has both an interval and a value.")
    keys: dict[str, object] = dict.fromkeys(intervals)
    if intervals:
        keys["find.keys"] = list(intervals)
        keys["find.low"] = [interval["start"] for interval in intervals.values()]
        keys["find.high"] = [interval["end"] for interval in intervals.values()]
    if flags.target or flags.weight:
        keys |= {"find.targets": flags.target, "find.weights": _weights(flags.weight, flags.target)}
    if not (keys or request.master.find["keys"]):
        raise BadInput(
            "find needs a key and a target: 'env.beta=interval(0.9,0.99)' --target mean_assets=5.6"
        )
    typed = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in keys.items()]
    execute(dataclasses.replace(request, overrides=kept + typed))
