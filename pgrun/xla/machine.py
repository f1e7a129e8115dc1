"""The software and hardware that a run's bits depend on."""

import functools
import hashlib
import importlib.util
import os
import platform
import subprocess
from collections.abc import Iterator
from pathlib import Path

PACKAGES = ("pgrun", "jax", "jaxlib", "flax", "optax", "numpy", "gymnax", "gymnasium")
_TRACED = (*PACKAGES[1:], "chex", "scipy")
own_process = False
"""Whether this is the `pgrun` command. Any other program may have patched what pgrun traces."""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def versions() -> dict[str, str]:
    import importlib.metadata

    found = {name: importlib.metadata.version(name) for name in PACKAGES}
    return found | {"python": platform.python_version()}


def _source_files(package: str) -> Iterator[tuple[str, str]]:
    """Each file's name in the package and its path, wherever an import would find it."""
    spec = importlib.util.find_spec(package)
    for root in (spec and spec.submodule_search_locations) or ():
        for parent, folders, names in os.walk(root):
            folders[:] = sorted(set(folders) - {"__pycache__", "tests"})
            for name in sorted(names):
                if name.endswith((".py", ".yaml")) and not name.startswith("."):
                    path = os.path.join(parent, name)
                    yield path[len(root) :], path


@functools.cache
def source_sha256() -> str:
    """Of pgrun's code and configs: the same for a clone and for an install made from it."""
    files = dict(_source_files("pgrun"))
    files |= {f"{os.sep}conf{name}": path for name, path in _source_files("pgrun.conf")}
    sha = hashlib.sha256()
    for name, path in sorted(files.items()):
        sha.update(name.encode() + hashlib.sha256(Path(path).read_bytes()).digest())
    return sha.hexdigest()


def library_stamp() -> str:
    """Changes with any file of a library that is traced. Reading them all would be slow."""
    stats = ((path, os.stat(path)) for name in _TRACED for _, path in _source_files(name))
    stamps = [(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats]
    return hashlib.sha256(repr(stamps).encode()).hexdigest()


def parse_cpuinfo(text: str) -> dict[str, str]:
    """Return the processor's `name` and `flags` from the `text` of Linux's /proc/cpuinfo."""
    cores = [
        {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
        for lines in map(str.splitlines, text.split("\n\n"))
    ]
    first = cores[0]
    name = first.get("model name", first.get("cpu", platform.machine()))
    # ARM has no model name, and one chip can have cores of several designs.
    designs = {
        f"implementer {core['CPU implementer']} part {core['CPU part']}"
        for core in cores
        if {"CPU implementer", "CPU part"} <= core.keys()
    }
    detail = ", ".join(sorted(designs)) or f"family {first.get('cpu family', 'unknown')}"
    return {"name": f"{name} ({detail})", "flags": first.get("flags", first.get("Features", ""))}


@functools.cache
def processor() -> dict[str, str]:
    """Return the processor's `name`, and the `flags` of the instruction sets that XLA targets."""
    if platform.system() == "Linux":
        return parse_cpuinfo(Path("/proc/cpuinfo").read_text())
    if platform.system() == "Darwin":
        command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        return {"name": subprocess.check_output(command, text=True).strip(), "flags": ""}
    return {"name": platform.processor(), "flags": ""}
