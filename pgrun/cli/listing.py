"""`pgrun runs`."""

import argparse
from pathlib import Path

from pgrun.cli.flags import check_output, strict
from pgrun.reports.tables import Grid, records_grid
from pgrun.storage.catalogue import FILTER, Record, known_key, selected
from pgrun.storage.files import write_atomically
from pgrun.storage.folder import find_runs


def list_runs(arguments: list[str]) -> None:
    parser = strict(argparse.ArgumentParser())
    parser.add_argument("words", nargs="*")
    parser.add_argument("--show", action="append", default=[])
    parser.add_argument("--sort")
    parser.add_argument("--csv", type=Path)
    flags = parser.parse_intermixed_args(arguments)
    if flags.csv:
        check_output("--csv", flags.csv)
    filters = [word for word in flags.words if FILTER.fullmatch(word) and not Path(word).is_dir()]
    places = [word for word in flags.words if word not in filters] or ["outputs"]
    folders = [run for place in places for run in find_runs(Path(place).expanduser(), flags.trust)]
    records = [record for _, record in selected(folders, filters)]
    if not records:
        print(f"None of the {len(folders):,} runs matches.")
        return
    more = [known_key(key, records) for key in (*flags.show, *filter(None, [flags.sort]))]
    if flags.sort:
        records.sort(key=lambda record: _rank(record, more[-1]))
    print(records_grid(records, more).text())
    if flags.csv:
        names = list(dict.fromkeys(name for record in records for name in record))
        write_atomically(flags.csv, Grid.of(records, names).csv())
        print(f"Wrote {flags.csv}")


def _rank(record: Record, key: str) -> tuple[int, float, str]:
    value = record.get(key)
    return (
        (0, value, "") if isinstance(value, int | float) else (1 + (value is None), 0, str(value))
    )
