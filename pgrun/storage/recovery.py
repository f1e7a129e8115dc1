"""Folders that were left half made, or have lost their summary."""

import copy
import json
import shutil
import sys
from pathlib import Path

from pgrun.core.errors import BadInput
from pgrun.storage.code_imports import describe_import_context
from pgrun.storage.config import Config, Job, get, put
from pgrun.storage.files import check_readable, write_atomically
from pgrun.storage.folder import CONFIG, INPUTS, UNMADE, Damaged, RunFolder, walk_runs
from pgrun.storage.inputs import copy_inputs, input_keys
from pgrun.storage.ownership import locked
from pgrun.storage.trust import check_trust

_JOBS = f"{UNMADE}/jobs.json"


def record_jobs(directory: Path, jobs: dict[str, tuple[Job, Config]]) -> None:
    """Save all that the jobs' folders are made from, which is much quicker than making them."""
    copies: dict[str, tuple[str, Config]] = {}
    records = []
    for name, (job, planned) in jobs.items():
        named = [(key, get(job.config, key), key in job.typed) for key in input_keys(job)]
        inputs = repr((named, describe_import_context(job)))
        if inputs not in copies:
            place = f"{UNMADE}/{len(copies)}"
            copies[inputs] = place, copy_inputs(job, directory / place)
        place, keys = copies[inputs]
        config = copy.deepcopy(planned) if keys else planned
        for key, value in keys.items():
            put(config, key, value)
        records.append((name, place, config))
    write_atomically(directory / _JOBS, json.dumps(records).encode())


def make_recorded_folders(sweep: RunFolder) -> None:
    """Give each recorded job its folder, unless it has one. The caller holds the sweep's lock."""
    if not (path := sweep.file(_JOBS)).exists():
        return
    try:
        content = json.loads(check_readable(path, 2**32).read_bytes())
        records = [(str(name), str(place), dict(config)) for name, place, config in content]
    except (ValueError, TypeError) as error:
        raise BadInput(f"{path} is damaged, or pgrun did not write it.") from error
    for name, place, config in records:
        folder, inputs = RunFolder(sweep.file(name), sweep.trust), sweep.file(place)
        if folder.file(CONFIG).exists():
            continue
        folder.path.mkdir(parents=True, exist_ok=True)
        for source in filter(Path.is_file, (inputs / INPUTS).rglob("*")):
            inside = source.relative_to(inputs)
            folder.file(inside).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(sweep.file(place / inside), folder.file(inside))
        folder.create(config)
    path.unlink()
    shutil.rmtree(sweep.path / UNMADE)


def replace_lost_summary(folder: RunFolder) -> None:
    """As interrupted, the run goes on from its last checkpoint, and ends with a new summary."""
    try:
        folder.summary()
    except Damaged:
        check_trust(folder.job())
        with locked(folder.path):
            folder.mark_unfinished()
        print(f"The summary of {folder.path} was lost, and is made again.", file=sys.stderr)


def replace_lost_summaries(sweep: RunFolder) -> None:
    for path, _ in walk_runs(sweep.path):
        if INPUTS not in path.relative_to(sweep.path).parts:
            replace_lost_summary(RunFolder(path, sweep.trust))
