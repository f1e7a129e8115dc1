"""Running the command and reading what it wrote."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

PGRUN = [sys.executable, "-m", "pgrun"]
SCRATCH = tempfile.TemporaryDirectory(prefix="pgrun-benchmark-")
# Without bytecode on disk, start-up would be timed compiling Python.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


class Timed(NamedTuple):
    seconds: float
    megabytes: float
    output: str
    status: int


def timed(command, check=True, **environment):
    began = time.perf_counter()
    process = subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | environment,
    )
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    status = os.waitstatus_to_exitcode(status)
    if check and status:
        raise RuntimeError(f"{command} failed:\n{output}")
    return Timed(time.perf_counter() - began, usage.ru_maxrss / 1024, output, status)


def model(name):
    file = Path(__file__).parents[2] / "pgrun" / "gallery" / f"{name}.py"
    return f"env=custom env.path={file}:{name.title().replace('_', '')}"


def new_folder():
    return Path(tempfile.mkdtemp(dir=SCRATCH.name))


def summaries(folder):
    paths = sorted(folder.rglob("summary.json"), key=lambda path: (len(str(path)), path))
    return [json.loads(path.read_text()) for path in paths]


def pgrun(arguments, check=True, **environment):
    """The timing, the summaries in the order of the jobs, and the folder."""
    folder = new_folder()
    where = f"hydra.run.dir={folder} hydra.sweep.dir={folder}"
    return (
        timed([*PGRUN, *f"{arguments} {where}".split()], check, **environment),
        summaries(folder),
        folder,
    )


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def run_named(checks):
    """Run the checks named on the command line, or all of them."""
    by_name = {check.__name__: check for check in checks}
    for name in sys.argv[1:] or by_name:
        print(f"\n{name}: {by_name[name].__doc__}", flush=True)
        by_name[name]()
