"""The files that a config names, and their copies in the run folder."""

import shutil
from pathlib import Path

from pgrun.core.errors import BadInput
from pgrun.storage.arguments import TABLE_REFERENCE, PathArgument, is_table_key, map_path_arguments
from pgrun.storage.code_imports import get_code_import
from pgrun.storage.config import EXACT, Config, Job, experiment_keys, get, leaves
from pgrun.storage.data_files import hash_text
from pgrun.storage.files import check_readable
from pgrun.storage.folder import (
    CHECKPOINTS,
    CONFIG,
    INPUTS,
    METRICS,
    POLICY,
    SNAPSHOTS,
    SUMMARY,
    RunFolder,
)
from pgrun.storage.read_log import ReadLog, get_log_directory, has_saved_log
from pgrun.storage.sources import Sources, digest, read_sources

CODE_KEYS = ("env.path", "policy.path", "algo.path")
"""They name a class or a function in a Python file."""
RUN_KEYS = ("init", "extends", "algo.demonstrations", "algo.behaviour")
"""They can name another run."""


def input_keys(job: Job) -> list[str]:
    """Return the keys that name a file or a run which pgrun itself reads."""
    tables = [key for key, _ in leaves(job.config) if is_table_key(job.config, key)]
    return [
        key for key in (*RUN_KEYS, *CODE_KEYS, *tables) if get(job.config, key) not in (None, EXACT)
    ]


def split_suffix(key: str, value: str) -> tuple[str, str]:
    """A path to code ends in `:ClassName`, and a table may end in `:column`."""
    if table := TABLE_REFERENCE.fullmatch(value):
        return table[1], table[2] or ""
    path, colon, name = value.rpartition(":")
    return (path, colon + name) if key in CODE_KEYS and colon else (value, "")


def locate(job: Job, key: str) -> Path:
    """A typed path is the user's; a saved one is a copy inside its run folder."""
    name, _ = split_suffix(key, str(get(job.config, key)))
    origin = None if key in job.typed else job.origin
    path = RunFolder(origin, job.trust).file(name) if origin else Path(name).expanduser()
    if not path.exists():
        what = "The run's copy of its input" if origin else "The file"
        raise BadInput(f"{what} {key}={path} does not exist.")
    return path


def input_run(job: Job, key: str) -> RunFolder:
    return RunFolder.open(locate(job, key), job.trust)


def copy_run(source: RunFolder, target: Path, to_go_on: bool) -> None:
    """Enough of a run to rebuild its policy, or to go on training it."""
    paths = list(source.file(INPUTS).rglob("*"))
    if to_go_on:
        paths += [
            source.file(METRICS),
            *source.numbered(SNAPSHOTS),
            *source.numbered(CHECKPOINTS)[-1:],
        ]
    for name in (CONFIG, SUMMARY, POLICY, *(str(path.relative_to(source.path)) for path in paths)):
        if source.file(name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source.file(name), target / name)


def copy_inputs(job: Job, folder: Path) -> Config:
    """Copy each input into `folder`, and give the keys that point a config at the copies."""
    folder.mkdir(parents=True, exist_ok=True)
    keys = map_path_arguments(job, lambda argument: argument.save(folder))
    for key, fingerprint in map_path_arguments(job, PathArgument.get_fingerprint).items():
        keys[f"provenance.inputs.{key}"] = fingerprint
    for key in input_keys(job):
        source, place = locate(job, key), Path(INPUTS, key)
        (folder / place).mkdir(parents=True, exist_ok=True)
        # The fingerprint differs when the content does, so that `compare` keeps such runs apart.
        if source.is_dir() or source.name == CONFIG:
            copy_run(input_run(job, key), folder / place, key == "extends")
            name, files = "run", {Path(): _identity(key, RunFolder(folder / place))}
        else:
            name, files = source.name, _files(key, source)
            for inside, content in files.items():
                (folder / place / inside).parent.mkdir(parents=True, exist_ok=True)
                (folder / place / inside).write_bytes(content)
            place /= name
        sha256, suffix = digest(files), split_suffix(key, str(get(job.config, key)))[1]
        if key in CODE_KEYS:
            log = get_code_import(job, source, revalidate=False).log
            log.save(get_log_directory(folder / place))
            sha256 = hash_text(sha256, reads) if (reads := log.get_fingerprint()) else sha256
        keys[key] = place.as_posix() + suffix
        keys[f"provenance.inputs.{key}"] = f"{name}@{sha256[:8]}{suffix}"
    return keys


def get_late_hashes(run: RunFolder, config: Config) -> dict[str, str]:
    """Return the hashes of the files that `run` first read after it was created, by name."""
    hashes: dict[str, str] = {}
    for key in CODE_KEYS:
        if str(get(config, key)).startswith(f"{INPUTS}/"):
            source = run.file(split_suffix(key, get(config, key))[0])
            if has_saved_log(source):
                hashes |= ReadLog.load(get_log_directory(source)).get_late_hashes()
    return hashes


def _identity(key: str, run: RunFolder) -> bytes:
    """Extensions of runs that differ in their seed alone are themselves one setting."""
    if key == "extends":
        return repr(sorted((experiment_keys(run.config()) | {"seed": None}).items())).encode()
    return run.file(POLICY).read_bytes()


def _files(key: str, source: Path) -> Sources:
    if key in CODE_KEYS:
        return read_sources(source)
    return {Path(source.name): check_readable(source).read_bytes()}
