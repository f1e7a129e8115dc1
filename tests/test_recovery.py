"""Stale programs, damaged folders, stopped sweeps, clusters and awkward machines."""

import argparse
import errno
import fcntl
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import TESTS, TINY, spawn, succeed, summary
from test_kernels import forget_programs
from test_reproducibility import outcome, stop_after

import pgrun
from pgrun.cli.request import hydra_parser
from pgrun.storage import ownership
from pgrun.storage.folder import RunFolder
from pgrun.xla import cache, devices

INCOME = "income,p1,p2\n0.5,0.9,0.1\n1.5,0.1,0.9\n"
SOLVE = "solve env.rate.sigma=0 report=false"


def test_an_edit_to_a_library_is_traced_again():
    shutil.copytree(Path(importlib.util.find_spec("gymnax").origin).parent, "gymnax")
    code = (
        "import gymnax.extra, pgrun.xla.machine as m, pgrun.xla.devices as d\n"
        "m.own_process = True; print(d.call(gymnax.extra.paid, 1.0))"
    )
    Path("gymnax/__init__.py").write_text("")
    for wage in (2.0, 3.0):
        Path("gymnax/extra.py").write_text(f"def paid(x): return {wage} * x")
        assert float(subprocess.check_output([sys.executable, "-B", "-c", code])) == wage


def test_jaxs_own_cache_is_left_to_the_calling_program():
    code = (
        "import os, jax, numpy as np; from pgrun.xla.devices import call\n"
        "call(lambda x: jax.numpy.sin(x).cumsum(), np.ones(9))\n"
        "assert not os.listdir('jax_cache')\n"
        "jax.jit(jax.numpy.cos)(1.0); assert os.listdir('jax_cache')"
    )
    Path("jax_cache").mkdir()
    environment = {
        "PGRUN_CACHE": "own",
        "JAX_COMPILATION_CACHE_DIR": "jax_cache",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    subprocess.run([sys.executable, "-c", code], env=os.environ | environment, check=True)


@pytest.mark.parametrize("entry", [0, 1])
def test_a_cache_entry_that_does_not_load_is_compiled_again(entry, monkeypatch):
    monkeypatch.setenv("PGRUN_CACHE", "own")
    forget_programs(monkeypatch)
    assert devices.call(abs, -2.0) == 2
    key = sorted(os.listdir("own/compiled"))[entry]
    cache.store(key, b"not a program")
    forget_programs(monkeypatch)
    assert devices.call(abs, -2.0) == 2
    assert cache.load(key) != b"not a program"


def test_reproduce_names_another_source(cli):
    cli(TINY, "hydra.run.dir=run")
    assert len(summary("run")["source_sha256"]) == 64 and "source" not in cli("reproduce run")[1]
    for change, expected in (({}, 0), ({"params_sha256": "0"}, 1)):
        edited = summary("run") | {"source_sha256": "abc"} | change
        Path("run/summary.json").write_text(json.dumps(edited))
        status, output = cli("reproduce run")
        assert status == expected and "(source_sha256) was abc" in output


RESAVED = {
    "crlf": lambda text: text.replace(b"\n", b"\r\n"),
    "semicolons": lambda text: text.replace(b",", b";").replace(b".", b",").rstrip(),
    "tabs": lambda text: text.decode().replace(",", "\t").encode("utf-16"),
}
CUT = {"truncated": lambda text: text[: len(text) - 40], "deleted": lambda text: None}


def damage(folder, how):
    path = Path(folder, "metrics.csv")
    content = (RESAVED | CUT)[how](path.read_bytes())
    path.unlink() if content is None else path.write_bytes(content)


@pytest.mark.parametrize("how", RESAVED | CUT)
def test_resume_rebuilds_the_metrics(how, cli, monkeypatch):
    cli(TINY, "hydra.run.dir=whole")
    stop_after(3, monkeypatch)
    assert cli(TINY, "hydra.run.dir=run")[0] == 130
    events = "events.out.tfevents.pgrun"
    for _ in ("interrupted", "completed"):
        damage("run", how)
        os.truncate(f"run/{events}", 50)
        status, output = cli("resume run")
        assert status == 0 and "rebuilt" in output and outcome("run") == outcome("whole")
        assert os.path.getsize(f"run/{events}") == os.path.getsize(f"whole/{events}")


@pytest.mark.parametrize("how", RESAVED | CUT)
def test_resume_rebuilds_metrics_of_format_1_or_says_what_is_gone(how, cli):
    shutil.copytree(TESTS / "fixtures" / "format_1" / "trained", "run")
    Path("run/report.html").touch()
    lines = Path("run/metrics.csv").read_bytes().splitlines(keepends=True)
    damage("run", how)
    status, output = cli("resume run")
    kept = {"truncated": lines[:-1], "deleted": lines[:1]}.get(how, lines)
    assert Path("run/metrics.csv").read_bytes() == b"".join(kept)
    assert status == 0 and ("are gone" in output) == (how in CUT)


def test_resume_says_when_a_solution_has_lost_its_row(cli):
    cli(SOLVE, "hydra.run.dir=run")
    assert "gone" not in cli("resume run")[1]
    damage("run", "truncated")
    assert "are gone" in cli("resume run")[1]


def test_a_score_that_appears_late_gets_a_column(cli, monkeypatch):
    scores = iter([{}, {}, {"late": 1.0}, {"late": 2.0}, {}])
    monkeypatch.setattr(
        "pgrun.runs.evaluation.Evaluator.during_training", lambda *_, **__: next(scores)
    )
    late = pgrun.train(*TINY.split(), "evaluations=4").metrics["late"]
    assert len(late) == 21 and late[late == late].tolist() == [1, 2]


@pytest.mark.parametrize("content", [None, "", '{"format_version": 1}'])
@pytest.mark.parametrize("target", ["sweep", "sweep/1"])
def test_resume_writes_a_lost_summary_again(content, target, cli):
    cli("-m", TINY, "seed=0,1 hydra.sweep.dir=sweep")
    before, path = (outcome("sweep/1"), summary("sweep/1")["return_greedy"]), "sweep/1/summary.json"
    os.unlink(path) if content is None else Path(path).write_text(content)
    assert "pgrun resume" in cli("compare sweep")[1]
    assert cli("resume", target)[0] == 0
    assert (outcome("sweep/1"), summary("sweep/1")["return_greedy"]) == before


def test_a_sweep_stopped_while_making_its_folders_runs_all_its_jobs(cli, monkeypatch):
    Path("income.csv").write_text(INCOME)
    write = RunFolder.write_config

    def stop_at_the_second(self, config):
        if self.path.name == "1":
            raise KeyboardInterrupt
        write(self, config)

    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "write_config", stop_at_the_second)
        jobs = "-m env.income.file=income.csv env.beta=0.9,0.91,0.92 hydra.sweep.dir=sweep"
        assert cli(SOLVE, jobs)[0] == 130
    Path("income.csv").unlink()
    Path("sweep").rename("moved")
    assert cli("resume moved")[0] == 0
    runs = [pgrun.load(f"moved/{job}") for job in range(3)]
    assert [run.config.env.beta for run in runs] == [0.9, 0.91, 0.92]
    assert {run.summary["status"] for run in runs} == {"completed"}


ON_A_CLUSTER = (
    "-m algo=a2c env=gymnasium env.id=troubled:Troubled-v0 hparams=general policy.width=8 "
    "total_iterations=12 report=false hydra/launcher=slurm_local hydra.sweep.dir=sweep"
)


def troubled(trouble):
    """It comes once, and later than the steps that pgrun takes to check and time an environment."""
    Path("troubled.py").write_text(
        "import os, signal, gymnasium\n"
        "from gymnasium.envs.classic_control import CartPoleEnv\n"
        "class Troubled(CartPoleEnv):\n"
        "    steps = 0\n"
        "    def step(self, action):\n"
        "        self.steps += os.path.exists('sweep/0/config.yaml')\n"
        "        if self.steps == 40 and not os.path.exists('happened'):\n"
        "            open('happened', 'w').close()\n"
        f"            {trouble}\n"
        "        return super().step(action)\n"
        "gymnasium.register('Troubled-v0', Troubled, max_episode_steps=20)\n"
    )


def test_a_cluster_jobs_exception_is_shown():
    troubled("raise KeyError('out of fuel')")
    process = spawn(ON_A_CLUSTER)
    assert "out of fuel" in process.communicate()[0] and process.returncode == 1


def test_a_preemption_inside_a_gymnasium_step_requeues():
    troubled("signal.raise_signal(signal.SIGUSR2)")
    succeed(ON_A_CLUSTER)
    assert Path("happened").exists() and summary("sweep/0")["status"] == "completed"


def test_hydras_flags_are_read_where_argparse_checks_help_texts(monkeypatch):
    add = argparse.ArgumentParser.add_argument
    check = lambda self, action: action.help and "%" in action.help
    checked = lambda self, *names, **options: self._check_help(add(self, *names, **options))
    monkeypatch.setattr(argparse.ArgumentParser, "_check_help", check, raising=False)
    monkeypatch.setattr(argparse.ArgumentParser, "add_argument", checked)
    assert hydra_parser().parse_intermixed_args(["-m", "seed=1"]).multirun


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_flock_still_has_one_writer(number, cli, monkeypatch):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", refuse)
    assert cli("-m", TINY, "seed=0,1 hydra.sweep.dir=sweep")[0] == 0
    with ownership.locked(Path("sweep")):
        assert "Another process" in cli("resume sweep")[1]
    killed = (
        "import fcntl, os, pathlib; from pgrun.storage import ownership as o\n"
        f"def refuse(*_): raise OSError({number}, 'no flock')\n"
        "fcntl.flock = refuse\n"
        "with o.locked(pathlib.Path('sweep')): os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", killed]).returncode == -signal.SIGKILL
    assert cli("resume sweep")[0] == 0


@pytest.mark.parametrize(
    "arguments",
    [
        f"{TINY} hydra.run.dir=new/{'x' * 256}",
        f"{TINY} hydra.run.dir={'/'.join(['x' * 200] * 21)}",
        f"-m {TINY} hydra.sweep.dir='new/{'é' * 130}'",
        f"-m {TINY} seed=0,1 hydra.sweep.subdir={'x' * 255}${{seed}}",
        rf"{SOLVE} env.income.file='a\${{b}}.csv'",
        rf"{SOLVE} -m env.income.file='a\${{b}}.csv'",
        f"{SOLVE} env.income.file='a${{b}}.csv'",
        rf"-m {TINY} hydra/launcher=slurm_local hydra.sweep.dir='new\${{b}}'",
    ],
    ids=range(8),
)
def test_a_name_that_cannot_be_kept_is_refused_before_any_folder_is_made(arguments, cli):
    Path("a${b}.csv").write_text(INCOME)
    assert cli(arguments)[0] == 2
    assert os.listdir() == ["a${b}.csv"]
