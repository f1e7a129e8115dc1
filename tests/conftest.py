import gc
import os
from pathlib import Path

import hypothesis
import jax
import pytest

# Tests spend most of their time compiling programs that then run for a moment.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
if jax.__version_info__ < (0, 11):
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
jax.config.update("jax_numpy_rank_promotion", "raise")
hypothesis.settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=25,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """One compilation cache for all the workers and their subprocesses, and not the user's."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ.setdefault("PGRUN_CACHE", str(shared / "cache"))


@pytest.fixture(autouse=True)
def few_memory_maps():
    """JAX keeps all that the tests compile themselves, until the process has no maps left."""
    yield
    if Path("/proc/self/maps").read_text().count("\n") > 35_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))


@pytest.fixture
def optimised(monkeypatch):
    """For a test that runs for longer than it compiles."""
    from pgrun.xla import executables

    usual, level = executables.cpu_options, {"xla_backend_optimization_level": 2}
    monkeypatch.setattr(executables, "cpu_options", lambda shapes: usual(shapes) | level)


@pytest.fixture
def cli(capsys):
    """Run the command in this process: its exit status, and all that it printed."""
    from pgrun.cli.main import main

    def run(*arguments):
        status = main(
            [
                word
                for part in arguments
                for word in (part.split() if isinstance(part, str) else [str(part)])
            ]
        )
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return run
