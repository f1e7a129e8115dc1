"""Decides which jobs share one import of a user's code, and with it their compiled programs.

They share it if the source, the text arguments, the variables and all that the code has read are
the same.
"""

import dataclasses
import itertools
import os
import re
import threading
from collections.abc import Hashable
from pathlib import Path

from pgrun.core.errors import USER_MODULES
from pgrun.storage.arguments import PathArgument, list_path_arguments, map_path_arguments
from pgrun.storage.config import Job, get_env_set, leaves
from pgrun.storage.data_files import is_credential
from pgrun.storage.read_log import ReadLog, get_log_directory, has_saved_log
from pgrun.storage.sources import (
    Sources,
    digest,
    find_variable_names,
    read_sources,
    uses_file_attribute,
)

_MACHINE_VARIABLE = re.compile(
    r"(SLURM|CUDA|XDG|OMP|MKL|OPENBLAS|SDL|JAX|XLA|LC|WANDB)_.*"
    r"|HOME|USER(NAME)?|PATH|PWD|TMPDIR|TE?MP|DISPLAY|HOSTNAME|LANG|TERM|MUJOCO_GL"
)
_imports: dict[Hashable, "CodeImport"] = {}
_import_numbers = itertools.count()
_lock = threading.RLock()


@dataclasses.dataclass(eq=False)
class CodeImport:
    source_path: Path
    sources: Sources
    log: ReadLog
    variable_names: list[str]
    """Those that the code reads, and that `hydra.job.env_set` does not set."""
    package_name: str
    neighbours: set[str]
    """The files beside the code when it was imported. It may test whether one exists."""

    def is_current(self) -> bool:
        """Return whether the code would still read what it has read."""
        return self.log.file_directory.is_dir() and not any(self.log.find_changes())

    def is_reusable_for_new_run(self) -> bool:
        changed_neighbours = self.neighbours ^ _list_files(self.log.file_directory)
        return self.is_current() and not (
            changed_neighbours - self.log.entries.keys()
            or self.log.find_changed_variable(self.variable_names)
        )


def _list_files(directory: Path) -> set[str]:
    return {
        str(path) for path in directory.glob("[!.]*") if path.suffix != ".py" and path.is_file()
    }


def describe_import_context(job: Job) -> str:
    """Return the settings of `job` that can change what its code reads."""
    arguments = map_path_arguments(job, PathArgument.get_fingerprint)
    env = leaves(job.config["env"], "env.")
    texts = {key: value for key, value in env if isinstance(value, str) and key != "env.path"}
    return repr((sorted((texts | arguments).items()), sorted(get_env_set(job.config).items())))


def _create_import(job: Job, source_path: Path, sources: Sources, log: ReadLog) -> CodeImport:
    names = find_variable_names(sources) - get_env_set(job.config).keys()
    return CodeImport(
        source_path,
        sources,
        log,
        sorted(n for n in names if not (is_credential(n) or _MACHINE_VARIABLE.fullmatch(n))),
        f"{USER_MODULES}{digest(sources)[:16]}_{next(_import_numbers)}",
        _list_files(log.file_directory),
    )


def get_code_import(job: Job, source_path: Path, revalidate: bool = True) -> CodeImport:
    """Return the import through which `job` uses the code at `source_path`.

    Without `revalidate` it is the one that planned `job`, whatever has changed since.
    """
    sources = read_sources(source_path)
    identity = digest(sources), source_path.name, describe_import_context(job)
    key: Hashable
    with _lock:
        if has_saved_log(source_path):
            log = ReadLog.load(get_log_directory(source_path))
            code = _imports.get(key := (identity, log.header.id))
            if code:
                code.log.merge(log)
            if code is None or (revalidate and not code.is_current()):
                log.select_files(uses_file_attribute(sources))
                code = _imports[key] = _create_import(job, source_path, sources, log)
            code.log.is_planning = False
        else:
            # A run of release 0.2.0 has no log, and is not refused for what it reads.
            is_saved = job.origin is not None and source_path.is_relative_to(job.origin)
            code = _imports.get(key := (identity, source_path.resolve(), os.getcwd()))
            if code is None or (revalidate and not code.is_reusable_for_new_run()):
                log = ReadLog.create(source_path.parent)
                code = _imports[key] = _create_import(job, source_path, sources, log)
            _imports[identity, code.log.header.id] = code
            code.log.is_planning = not is_saved
            code.log.mark_origin_as_own()
        for argument in list_path_arguments(job):
            code.log.argument_hashes |= argument.hash_files()
    return code
