"""Many runs as rows of keys and scores, and filters on those. Nothing here needs JAX."""

import fnmatch
import re
from collections.abc import Callable, Iterable
from typing import Any

from pgrun.core.errors import BadInput, suggestion
from pgrun.storage.config import environment_name, get, leaves, method_name
from pgrun.storage.folder import RunFolder

Record = dict[str, Any]
FILTER = re.compile(r"([\w.]+)(=|!=|<=|>=|<|>)(.*)", re.DOTALL)


def record(folder: RunFolder) -> Record:
    """A group's choice is under the group's name. Keys come before scores, and win over them."""
    try:
        config, summary = folder.config(), folder.summary()
    except (BadInput, OSError):
        return {"path": str(folder.path), "status": "damaged"}
    keys = {
        key.removesuffix(".name"): value
        for key, value in leaves(
            {k: v for k, v in config.items() if k not in ("provenance", "search", "find")}
        )
        if not key.endswith("_target_")
    }
    metric = get(summary, "headline.metric")
    about = {
        "path": str(folder.path),
        "status": summary["status"],
        "method": method_name(config),
        "environment": environment_name(config),
        "headline": metric,
        "score": summary.get(str(metric)),
    }
    scores = {
        k: v
        for k, v in summary.items()
        if isinstance(v, int | float | None) and k != "format_version"
    }
    return (
        about | keys | {name: value for name, value in scores.items() if name not in about | keys}
    )


def _number(value: object) -> float | None:
    try:
        return None if isinstance(value, bool) else float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return None


def _equals(value: object, wanted: str) -> bool:
    if (number := _number(value)) is not None and number == _number(wanted):
        return True
    text = "null" if value is None else str(value).casefold()
    return text == wanted.casefold() or fnmatch.fnmatchcase(text, wanted.casefold())


def known_key(key: str, records: Iterable[Record]) -> str:
    known = set().union(*records)
    if (key := key.removesuffix(".name")) not in known:
        raise BadInput(f"No run has the key or score {key}. {suggestion(key, known)}")
    return key


def matcher(text: str, records: list[Record]) -> Callable[[Record], bool]:
    if not (parts := FILTER.fullmatch(text)):
        raise BadInput(f"{text} is not a filter, such as algo=ppo or 'return_greedy>400'.")
    key, sign, wanted = known_key(parts[1], records), parts[2], parts[3]
    bound = _number(wanted)
    if sign not in ("=", "!=") and bound is None:
        raise BadInput(f"{text}: {sign} needs a number.")

    def matches(record: Record) -> bool:
        value = record.get(key)
        if sign in ("=", "!="):
            values = value if key == "tags" and isinstance(value, list) else [value]
            values += (
                [record.get({"env": "environment", "algo": "method"}[key])]
                if key in ("env", "algo")
                else []
            )
            options = [wanted, *wanted.split(",")]
            return any(_equals(x, option) for x in values for option in options) == (sign == "=")
        number = _number(value)
        if number is None or bound is None:
            return False
        return "=" in sign if number == bound else (number < bound) == ("<" in sign)

    return matches


def selected(folders: list[RunFolder], filters: Iterable[str]) -> list[tuple[RunFolder, Record]]:
    records = list(map(record, folders))
    tests = [matcher(text, records) for text in filters]
    return [
        pair for pair in zip(folders, records, strict=True) if all(test(pair[1]) for test in tests)
    ]
