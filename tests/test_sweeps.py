"""Sweeps, comparisons, searches, reports and the launchers for clusters."""

import csv
import json
import os
import re
import shutil
import signal
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import LOOPBACK_ONLY, ROOT, TINY, has_checkpoint, spawn, summary, wait_for
from tensorboardX.proto.event_pb2 import Event

import pgrun


def table(path):
    with open(path) as file:
        return list(csv.DictReader(file))


def test_a_sweep_ends_with_one_table_and_one_report(cli):
    status, output = cli(
        "-m", TINY, "report=true algo.lr=0.01,0.1,1e30 seed=range(4) hydra.sweep.dir=sweep"
    )
    assert status == 1 and "4 diverged" in output
    assert [path.parent.name for path in Path().rglob("report.html")] == ["sweep"]
    assert {path.name for path in Path("sweep/plots").glob("against*")} == {
        f"against_algo_lr.{x}" for x in ("csv", "pdf", "png")
    }
    slow, fast, diverged = table("sweep/comparison.csv")
    returns = sorted(summary(f"sweep/{job}")["exact_return"] for job in range(4, 8))
    assert float(fast["mean"]) == pytest.approx(np.mean(returns)) and float(fast["mean"]) > float(
        slow["mean"]
    )
    assert float(fast["iqm"]) == pytest.approx(np.mean(returns[1:3]))
    assert float(fast["mean_low"]) < float(fast["mean"]) < float(fast["mean_high"])
    assert diverged["runs"] == "0"


def test_compare_counts_a_repeated_seed_once_and_tells_input_files_apart(cli):
    for name, high in (("a", 1.5), ("b", 1.5), ("c", 3)):
        Path("income.csv").write_text(f"income,p1,p2\n0.5,0.9,0.1\n{high},0.1,0.9\n")
        cli(f"solve env.income.file=income.csv env.rate.sigma=0 report=false hydra.run.dir={name}")
    assert cli("compare a b c --metric mean_assets --out out")[0] == 0
    rows = table("out/comparison.csv")
    assert [(row["runs"], float(row["mean"])) for row in rows] == [
        ("1", summary(x)["mean_assets"]) for x in "ac"
    ]
    assert "gini" in cli("compare a c")[1]
    assert "Did you mean mean_assets?" in cli("compare a --metric mean_asets")[1]


@pytest.mark.usefixtures("optimised")
def test_the_savings_report_is_self_contained_and_each_figure_has_its_data():
    run = pgrun.train("total_steps=2e6", "evaluations=3", "population=32")
    assert run.summary["consumption_error"] < 0.05 < run.metrics["consumption_error"][0]
    names = "learning rules forecast policy_evolution errors mpc"
    names += " distributions lives response_1 response_2"
    expected = {f"{name}.{kind}" for name in names.split() for kind in ("png", "pdf", "csv")}
    assert {path.name for path in (run.path / "plots").iterdir()} == expected
    assert set(re.findall(r'(?:src|href)="([^:"]*)', (run.path / "report.html").read_text())) == {
        "data"
    }
    point = next(row for row in table(run.path / "plots/rules.csv") if row["series"] == "y = 2.26")
    obs = [float(point["x"]), 2.25536, 0.02]
    assert float(point["y"]) == pytest.approx(2.25536 - run.act(obs)[0], abs=1e-4)
    low, high = run.forecast([[1, 0.9, 0.01], [1, 0.9, 0.03]])[:, 0]
    assert (float(low), float(high)) == pytest.approx((0.011, 0.029), abs=0.002)


def test_tensorboard_events_hold_the_rows_of_the_csv():
    run, events = pgrun.train(*TINY.split()), []
    data = next(run.path.glob("events.out.tfevents*")).read_bytes()
    while data:
        (size,) = struct.unpack("<Q", data[:8])
        events.append(Event.FromString(data[12 : 12 + size]))
        data = data[16 + size :]
    assert [event.step for event in events] == run.metrics["env_steps"].tolist()
    last = {value.tag: value.simple_value for value in events[-1].summary.value}
    assert last["exact_return"] == pytest.approx(run.summary["exact_return"])


def test_eval_scores_a_rule_under_another_process_without_changing_it(cli):
    cli("solve env.rate.sigma=0 report=false hydra.run.dir=run")
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    assert cli("eval run env.beta=0.9 hydra.run.dir=out")[0] == 0
    scores = json.loads(Path("out/eval.json").read_text())
    assert scores["mean_assets"] == pytest.approx(summary("run")["mean_assets"], rel=1e-3)
    assert (
        scores["mean_assets_exact"] < scores["mean_assets"] and scores["consumption_error"] > 0.01
    )
    assert all(path.read_bytes() == content for path, content in before.items())


def test_hydras_subdir_and_completion_work(cli, monkeypatch):
    assert cli("-m", TINY, "seed=3,4 hydra.sweep.dir=sweep hydra.sweep.subdir=s${seed}")[0] == 0
    assert pgrun.load("sweep/s4").config.seed == 4
    assert "seed: 4" in cli("reproduce sweep/s4 --cfg job")[1]
    monkeypatch.setenv("COMP_LINE", "pgrun solve env=gro")
    assert cli("-sc query=bash") == (0, "env=growth\n")


def test_a_search_reruns_its_winner_on_fresh_seeds(cli):
    search = "hydra/sweeper=search hydra.sweeper.n_trials=6 algo.lr=tag(log,interval(0.001,0.2))"
    assert "On 5 fresh seeds" in cli(f"-m {TINY} {search} hydra.sweep.dir=sweep")[1]
    trials = [pgrun.load(f"sweep/{trial}") for trial in range(6)]
    best = max(trials, key=lambda trial: trial.summary["exact_return"])
    reruns = [pgrun.load(f"sweep/winner/{i}").config for i in range(5)]
    assert {config.algo.lr for config in reruns} == {best.config.algo.lr}
    assert len({config.seed for config in reruns} - {best.config.seed}) == 5


def test_a_search_prunes_and_resumes_to_the_trials_of_an_unbroken_one(cli, monkeypatch):
    search = "hydra/sweeper=search hydra.sweeper.n_trials=14 algo.lr=tag(log,interval(0.001,0.2))"
    status, output = cli(
        f"-m {TINY} {search} search.prune=true search.fresh_seeds=1 hydra.sweep.dir=whole"
    )
    assert status == 0, output
    whole = pgrun.load_runs("whole").table()
    pruned = whole["status"] == "pruned"
    assert not pruned[:4].any() and pruned.any()
    assert whole["env_steps"][pruned].max() < whole["env_steps"][~pruned].max()
    assert whole["algo.lr"][pruned].max() < whole["algo.lr"][~pruned].max()

    shutil.copytree("whole", "cut", ignore=shutil.ignore_patterns("[5-9]", "1?", "winner"))
    with monkeypatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(Path("stranger").resolve()))
        assert "--trust" in cli("resume cut")[1]
    assert cli("resume cut")[0] == 0
    for name in (*map(str, range(14)), "winner/0"):
        assert summary(f"cut/{name}")["params_sha256"] == summary(f"whole/{name}")["params_sha256"]


SMALL_SEARCH = (
    f"-m {TINY} hydra/sweeper=search hydra.sweeper.n_trials=3 search.fresh_seeds=1 "
    "algo.lr=interval(0.001,0.2) log_rows=range(2,40,3) name=a,b,c hydra.sweep.dir=search"
)


@pytest.mark.parametrize("has_record", [True, False])
def test_a_search_resumed_under_another_sampler_keeps_its_trials(has_record, cli, monkeypatch):
    import optuna

    experiment_path = Path("conf_dir/experiment/own.yaml")
    experiment_path.parent.mkdir(parents=True)
    experiment_path.write_text("# @package _global_\neval_episodes: 100\ntags: [first]\n")
    options = "--config-dir conf_dir experiment=own +hydra.job.env_set.X=3"
    status, output = cli(SMALL_SEARCH, options)
    assert status == 0, output
    expected_lines = [line for line in output.splitlines() if line.startswith("Trial")]
    for name in ("conf_dir", "search/2", "search/winner"):
        shutil.rmtree(name)
    if not has_record:
        os.remove("search/.search/trials.jsonl")
    monkeypatch.setattr(
        optuna.samplers, "TPESampler", lambda **_: optuna.samplers.RandomSampler(seed=99)
    )
    status, output = cli("resume search")
    lines = [line for line in output.splitlines() if line.startswith("Trial")]
    assert status == 0 and lines[: 2 + has_record] == expected_lines[: 2 + has_record]
    config = pgrun.load("search/2").config
    assert config.provenance.env_set == {"X": "3"} and config.tags == ["first"]


def test_a_searchs_winner_goes_through_the_launcher_and_must_complete(cli, monkeypatch):
    from pgrun.cli.sweep_task import SweepTask

    launched, run_together = [], SweepTask.run_together

    def record_and_fail_winner(task, numbers, *options):
        launched.extend(task.subfolders[number] for number in numbers)
        run_together(task, numbers, *options)
        if (path := Path("search/winner/0/summary.json")).exists():
            path.write_text(json.dumps(summary(path.parent) | {"status": "diverged"}))

    monkeypatch.setattr(SweepTask, "run_together", record_and_fail_winner)
    status, output = cli(SMALL_SEARCH)
    assert launched == ["0", "1", "2", "winner/0"]
    assert status == 1 and "did not complete on 1 of 1 fresh seeds" in output


def test_a_cluster_sweep_calls_its_callbacks_and_explains_a_killed_job():
    Path("announcer.py").write_text(
        "import submitit; from hydra.experimental.callback import Callback\n"
        "class Announcer(Callback):\n"
        "    def on_multirun_start(self, config, **_): print('multirun started')\n"
        "    def on_multirun_end(self, config, **_): print('multirun ended')\n"
        "def lose_job(*_): raise submitit.core.utils.UncompletedJobError('Job 7 has no output')\n"
        "submitit.AutoExecutor.map_array = lose_job\n"
    )
    callback = "+hydra.callbacks.a._target_=announcer.Announcer"
    process = spawn(f"-m {TINY} hydra/launcher=slurm_local hydra.sweep.dir=sweep {callback}")
    output = process.communicate()[0]
    assert process.returncode == 1 and "pgrun resume sweep" in output and "Job 7" in output
    assert output.count("multirun started") == output.count("multirun ended") == 1


@pytest.mark.parametrize(
    ("sweep", "expected"),
    [
        ("log_rows=range(1,3)", [1, 2]),
        ("log_rows=range(6,2,-2)", [4, 6]),
        ("checkpoint_seconds=range(0.3,0.9,0.3)", [0.3, 0.6]),
    ],
)
def test_a_range_in_a_search_excludes_its_end(cli, sweep, expected):
    search = "hydra/sweeper=search hydra.sweeper.n_trials=8"
    status, output = cli("-m", TINY, search, sweep, "search.fresh_seeds=1 hydra.sweep.dir=sweep")
    assert status == 0, output
    tried = {pgrun.load(path).config[sweep.split("=")[0]] for path in Path("sweep").glob("[0-9]")}
    assert sorted(tried) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "cause"), [("x.mat", "writes CSV"), ("x.csv.gz", "writes CSV"), ("no/x.csv", "folder")]
)
def test_an_export_that_cannot_be_written_as_named_is_refused_first(cli, name, cause):
    status, output = cli("eval", ROOT / "tests/fixtures/format_1/trained", "--export", name)
    assert status == 2 and cause in output and not list(Path().iterdir())


LONG = f"{TINY} total_iterations=1500 checkpoint_seconds=0"


def holder_of(lock):
    inode = str(os.stat(lock).st_ino)
    rows = [line.split() for line in Path("/proc/locks").read_text().splitlines()]
    return next(int(row[4]) for row in rows if row[5].endswith(f":{inode}"))


def survives_preemption(launcher, number, **environment):
    expected = pgrun.train(*LONG.split()).summary["params_sha256"]
    process = spawn(
        f"-m {LONG} seed=0,1 hydra/launcher={launcher} hydra.sweep.dir=sweep", **environment
    )
    wait_for(lambda: has_checkpoint("sweep/0"), process)
    os.kill(holder_of("sweep/0/.lock"), number)
    assert summary("sweep/0")["status"] == "interrupted"
    output = process.communicate(timeout=200)[0]
    assert process.returncode == 0, output
    assert summary("sweep/0")["params_sha256"] == expected != summary("sweep/1")["params_sha256"]


def test_submitit_requeues_a_preempted_job_which_resumes():
    survives_preemption("slurm_local", signal.SIGUSR2)
    assert (
        "requeued"
        in "".join(path.read_text() for path in Path("sweep/.submitit").rglob("*.out")).lower()
    )


def test_ray_retries_a_killed_job_which_resumes():
    if not shutil.which("unshare") or subprocess.run([*LOOPBACK_ONLY, "true"]).returncode:
        pytest.skip("this system gives no network namespace to run Ray in")
    own_instance = (
        "hydra.launcher.ray.init.address=local +hydra.launcher.ray.init._node_ip_address=127.0.0.1"
    )
    survives_preemption(
        f"ray_cluster {own_instance} +hydra.launcher.ray.init.include_dashboard=false",
        signal.SIGKILL,
        wrapper=LOOPBACK_ONLY,
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    )


def test_imports_point_down():
    linter = Path(sys.executable).with_name("lint-imports")
    result = subprocess.run([linter, "--no-cache"], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
