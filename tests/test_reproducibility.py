"""The same bits alone, in a sweep, on any cores, from Python, reproduced and resumed."""

import functools
import gc
import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from support import (
    ALGORITHMS,
    TINY,
    has_checkpoint,
    long_unless,
    plan,
    spawn,
    succeed,
    summary,
    trained,
    wait_for,
)

import pgrun
from pgrun.runs import training
from pgrun.runs.progress import Monitor
from pgrun.storage.folder import RunFolder
from pgrun.storage.ownership import locked
from pgrun.storage.weights_and_biases import get_run_id
from pgrun.xla import cache, devices, machine

# Large enough that the actor-critics split over two cores when they run alone.
COMMON = (
    "env=lqr hparams=general env.gamma=0.6 policy.width=32 policy.depth=2 total_iterations=30 "
    "evaluations=10 checkpoint_seconds=0 report=false seed=3"
)
NARROW = {"finite_difference": "policy.width=4", "a2c": "algo.rollout_steps=128"}


def outcome(folder):
    return summary(folder)["params_sha256"], Path(folder, "metrics.csv").read_text()


@pytest.mark.parametrize("algo", long_unless(ALGORITHMS, "ppo", "reinforce", "bc"))
def test_every_way_of_running_gives_the_same_bits(algo, cli):
    overrides = f"algo={algo} {COMMON} {NARROW.get(algo, '')}"
    expected = outcome(pgrun.train(*overrides.split()).path)

    killed = spawn(f"{overrides} hydra.run.dir=killed", cores=1)
    wait_for(lambda: has_checkpoint("killed"), killed)
    time.sleep(random.Random(algo).uniform(0, 0.02))
    killed.kill()
    killed.communicate()
    assert summary("killed")["status"] == "interrupted"
    assert cli("resume killed")[0] == 0
    assert outcome("killed") == expected

    assert cli("-m", overrides, "seed=2,3 hydra.sweep.dir=sweep")[0] == 0
    assert outcome("sweep/1") == expected != outcome("sweep/0")
    status, output = cli("reproduce sweep/1")
    assert status == 0 and "Identical" in output


def test_bits_do_not_depend_on_the_cores_or_on_the_callers_jax():
    """Fully optimised, in halves, and so large that XLA's thread pool would split the sums."""
    sizes = "algo.num_envs=128 algo.rollout_steps=64 algo.minibatches=1 total_iterations=2"
    overrides = f"env=lqr hparams=general {sizes} report=false"
    caller = (
        "import jax, pgrun; jax.config.update('jax_enable_x64', True); jax.numpy.ones(1) + 1;"
        f"jax.config.update('jax_threefry_partitionable', False); pgrun.train(*{overrides.split()},"
        "'hydra.run.dir=python')"
    )
    subprocess.run([sys.executable, "-c", caller], env=os.environ | {"XLA_FLAGS": ""}, check=True)
    succeed(f"{overrides} hydra.run.dir=one", cores=1, XLA_FLAGS="")
    succeed(f"{overrides} hydra.run.dir=many", PJRT_NPROC="7", XLA_FLAGS="")
    assert outcome("one") == outcome("many") == outcome("python")


def test_logging_and_evaluating_more_often_change_nothing():
    quiet = pgrun.train(*TINY.split(), "evaluations=1", "log_rows=1")
    busy = pgrun.train(*TINY.split(), "evaluations=20", "checkpoint_seconds=0")
    assert quiet.summary["params_sha256"] == busy.summary["params_sha256"]
    assert (len(quiet.metrics["iteration"]), len(busy.metrics["iteration"])) == (2, 21)
    assert quiet.summary["env_steps"] == round(16 * np.nansum(busy.metrics["episode_length"]))


def stop_after(chunks, monkeypatch):
    advanced, calls = Monitor.advanced, iter(range(1, 10**6))

    def counting(self, *arguments):
        advanced(self, *arguments)
        if next(calls) == chunks:
            self.stop.set()

    monkeypatch.setattr(Monitor, "advanced", counting)


@pytest.mark.parametrize(
    "env", ["env=cartpole", "env=gymnasium env.id=CartPole-v1"], ids=["jax", "gymnasium"]
)
def test_resuming_restores_the_optimiser_normalisers_schedule_and_environments(
    env, cli, monkeypatch
):
    overrides = f"algo=a2c {env} hparams=general policy.width=8 total_iterations=12 report=false"
    assert cli(overrides, "hydra.run.dir=whole")[0] == 0
    stop_after(3, monkeypatch)
    status, output = cli(overrides, "hydra.run.dir=broken")
    assert status == 130 and "pgrun resume broken" in output
    assert 0 < summary("broken")["iterations"] < 12
    status, output = cli("resume broken")
    assert status == 0 and "did not repeat" not in output
    assert outcome("broken") == outcome("whole")


def test_a_damaged_checkpoint_falls_back_to_the_one_before(cli, monkeypatch):
    assert cli(TINY, "hydra.run.dir=whole")[0] == 0
    stop_after(4, monkeypatch)
    assert cli(TINY, "checkpoint_seconds=0 hydra.run.dir=run")[0] == 130
    _, newest = sorted(Path("run/checkpoints").iterdir())
    newest.write_bytes(newest.read_bytes()[:-4] + b"\x01\x02\x03\x04")
    with open("run/metrics.csv", "a") as file:
        file.write("99,half a ro")
    status, output = cli("resume run")
    assert status == 0 and f"{newest.name} is damaged" in output and "Falling back" in output
    assert outcome("run") == outcome("whole")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_prints_the_resume_command(number):
    process = spawn(f"{TINY} total_iterations=1e8 log_rows=1e6 hydra.run.dir=run")
    metrics = Path("run/metrics.csv")
    wait_for(lambda: metrics.exists() and metrics.read_text().count("\n") > 2, process)
    process.send_signal(number)
    assert "pgrun resume run" in process.communicate()[0] and process.returncode == 130
    assert summary("run")["status"] == "interrupted" and has_checkpoint("run")


def test_an_interrupted_sweep_resumes(cli, monkeypatch):
    assert cli("-m", TINY, "seed=range(4) hydra.sweep.dir=whole")[0] == 0
    stop_after(9, monkeypatch)
    assert cli("-m", TINY, "seed=range(4) hydra.sweep.dir=broken")[0] == 130
    assert summary("broken/3")["status"] == "interrupted"
    assert cli("resume broken")[0] == 0
    assert all(outcome(f"broken/{i}") == outcome(f"whole/{i}") for i in range(4))


def test_two_processes_cannot_write_one_folder(cli, monkeypatch):
    stop_after(1, monkeypatch)
    cli(TINY, "hydra.run.dir=run")
    with locked(Path("run")):
        status, output = cli("resume run")
    assert status == 1 and "Another process" in output


def test_a_sweep_over_numbers_compiles_its_training_step_once(cli, monkeypatch):
    traces = []

    def counted(*arguments, advance=training.advance):
        traces.append(1)
        return advance(*arguments)

    monkeypatch.setattr(training, "advance", counted)
    monkeypatch.setattr(training, "_advance_on", functools.partial(training._advance_on))
    small = (
        "algo.optimizer=adam policy.width=8 algo.num_envs=8 algo.probe=false "
        "env.rate.sigma=0 evaluations=1 report=false"
    )
    status, output = cli(
        "-m", small, "seed=0,1 algo.lr=0.001,0.003 env.beta=0.9,0.93 total_iterations=2,3"
    )
    assert status == 0, output
    assert len(traces) == 1


def test_batches_over_several_devices_agree_with_single_runs(cli):
    sweep = f"-m {TINY} seed=range(5) algo.lr=0.05,1e30"
    forced = os.environ.get("XLA_FLAGS", "") + " --xla_force_host_platform_device_count=3"
    process = spawn(f"{sweep} hydra.launcher.batch=2 hydra.sweep.dir=batched", XLA_FLAGS=forced)
    assert "5 of 10 runs did not complete" in process.communicate()[0]
    assert cli(sweep, "hydra.sweep.dir=alone")[0] == process.returncode == 1
    for job in range(10):
        alone, batched = summary(f"alone/{job}"), summary(f"batched/{job}")
        assert batched["status"] == alone["status"] == ("diverged" if job % 2 else "completed")
        assert batched["env_steps"] == alone["env_steps"]
        assert batched.get("exact_return", 0) == pytest.approx(
            alone.get("exact_return", 0), rel=1e-4
        )


def test_reproduce_says_what_differs(cli):
    cli(TINY, "hydra.run.dir=run")
    status, output = cli("reproduce run/config.yaml seed=1")
    assert status == 0 and "seed changed" in output
    edited = summary("run") | {
        "params_sha256": "0",
        "versions": summary("run")["versions"] | {"jax": "0.1"},
        "compiler_options": summary("run")["compiler_options"] | {"XLA_FLAGS": "--other"},
    }
    Path("run/summary.json").write_text(json.dumps(edited))
    status, output = cli("reproduce run report=false")
    assert status == 1 and "versions.jax was 0.1" in output
    assert "XLA_FLAGS was --other" in output


def test_arm_processors_of_different_designs_have_different_names():
    core = "processor\t: 0\nFeatures\t: fp asimd\nCPU implementer\t: 0x41\nCPU part\t: {}\n\n"
    chips = ["0xd0c"], ["0xd40"], ["0xd0c", "0xd40"], ["0xd0c", "0xd0c"]
    names = [machine.parse_cpuinfo("".join(map(core.format, chip)))["name"] for chip in chips]
    assert len(set(names)) == 3 and names[0] == names[3]


def test_apple_processors_are_named_by_their_brand(monkeypatch):
    monkeypatch.setattr(machine.platform, "system", lambda: "Darwin")
    monkeypatch.setattr(subprocess, "check_output", lambda *_, **__: "Apple M2\n")
    assert machine.processor.__wrapped__()["name"] == "Apple M2"


def test_a_moved_run_keeps_its_weights_and_biases_id():
    for name in ("run", "other"):
        os.mkdir(name)
    expected_id = get_run_id(RunFolder(Path("run")))
    os.rename("run", "moved")
    assert (
        get_run_id(RunFolder(Path("moved"))) == expected_id != get_run_id(RunFolder(Path("other")))
    )


def test_reproduce_derives_the_discount_again_when_the_environment_changes(cli):
    cli("algo=reinforce env=lqr total_iterations=1 report=false hydra.run.dir=run")
    assert pgrun.load("run").config.algo.gamma == 0.95
    assert cli("reproduce run env.gamma=0.952 hydra.run.dir=again")[0] == 0
    assert pgrun.load("again").config.algo.gamma == 0.952


def test_reproduce_uses_the_copies_of_its_inputs(cli):
    Path("income.csv").write_text("income,p1,p2\n0.5,0.9,0.1\n1.5,0.1,0.9\n")
    assert (
        cli("solve env.income.file=income.csv env.rate.sigma=0 report=false hydra.run.dir=run")[0]
        == 0
    )
    Path("income.csv").write_text("changed")
    assert "Identical" in cli("reproduce run")[1]
    Path("run/inputs/env.income.file/income.csv").unlink()
    status, output = cli("reproduce run")
    assert status == 2 and "copy of its input" in output


def test_a_loaded_policy_acts_the_same_in_a_new_process():
    overrides = "algo=reinforce env=lqr policy.normalize=true total_iterations=3 report=false"
    run, obs = pgrun.train(*overrides.split()), np.array([[-2.0], [0.5]], np.float32)
    policy = trained(plan(overrides).program).policy
    assert (
        policy.scales.normalizer.count == run.summary["env_steps"]
        and policy.scales.normalizer.spread > 0
    )
    code = f"import pgrun; print(pgrun.load({str(run.path)!r}).act({obs.tolist()}).tolist())"
    loaded = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    np.testing.assert_allclose(loaded, policy.act(obs), rtol=1e-6)


def test_many_shapes_do_not_use_up_the_memory_maps():
    def maps_after(sizes):
        for size in sizes:
            assert devices.call(lambda x: 2 * x, np.ones(size)).sum() == 2 * size
        gc.collect()
        return Path("/proc/self/maps").read_text().count("r-xp 00000000 00:00 0")

    assert maps_after(range(1, 15)) >= maps_after(range(15, 45)) - 5


def test_the_cache_is_bounded_and_ignores_a_torn_entry(tmp_path, monkeypatch):
    monkeypatch.setenv("PGRUN_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "MAX_BYTES", 2500)
    for age, key in enumerate("abc"):
        cache.store(key, key.encode() * 1000)
        os.utime(tmp_path / "compiled" / key, (age, age))
    assert [cache.load(key) for key in "abc"] == [None, b"b" * 1000, b"c" * 1000]
    os.truncate(tmp_path / "compiled" / "c", 500)
    assert cache.load("c") is None
    cache.store("c", b"new")
    assert cache.load("c") == b"new"
