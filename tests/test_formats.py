"""Folders that release 0.1.0 wrote. answers.json holds how that release's policies acted."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from omegaconf import OmegaConf
from support import ALGORITHMS, TESTS, TINY, composer, summary

import pgrun
from pgrun.storage.config import leaves
from pgrun.storage.migration import general_values

FIXTURES = TESTS / "fixtures" / "format_1"
ANSWERS = json.loads((FIXTURES / "answers.json").read_text())


@pytest.fixture(autouse=True)
def copies(in_an_empty_folder):
    shutil.copytree(FIXTURES, ".", dirs_exist_ok=True)


@pytest.mark.parametrize("name", ANSWERS)
def test_a_folder_opens_whole_and_acts_as_it_did(name):
    run, then = pgrun.load(name, trust=True), ANSWERS[name]
    assert run.summary["format_version"] == 1
    assert run.metrics["env_steps"][-1] == run.summary["env_steps"]
    assert len(run.history()) == max(1, len(list(Path(name).glob("snapshots/*"))))
    np.testing.assert_allclose(run.act(then["obs"]), then["act"], rtol=1e-5, atol=1e-6)
    output = run.history()[-1][1].output(then["obs"])
    np.testing.assert_allclose(output, then["output"], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ["trained", "solved", "custom", "gymnax", "started"])
def test_a_finished_run_is_scored_as_it_was_and_runs_again(cli, name):
    assert cli("eval", name, "--trust hydra.run.dir=scored")[0] == 0
    scored, then = json.loads(Path("scored/eval.json").read_text()), summary(name)
    # A policy that started from another world's is no longer held to that world's bounds.
    for metric in () if name == "started" else (then["headline"]["metric"], "return_sampled"):
        assert scored[metric] == pytest.approx(then[metric], rel=1e-4, abs=1e-6)
    status, output = cli("reproduce", name, "--trust hydra.run.dir=again")
    assert "Identical" in output if status == 0 else "versions.pgrun was 0.1.0" in output
    assert summary("again")["status"] == "completed"
    assert summary("again")["env_steps"] == then["env_steps"] or name == "gymnax"


@pytest.mark.parametrize("name", ["gymnasium", "interrupted", "sweep"])
def test_an_interrupted_run_goes_on_from_its_checkpoint(cli, name):
    runs = [path.parent for path in Path(name).rglob("metrics.csv")]
    before = [pgrun.load(run).metrics["reward"] for run in runs]
    status, output = cli("resume", name)
    assert status == 0 and "damaged" not in output and "did not repeat" not in output
    for run, rewards in zip(map(pgrun.load, runs), before, strict=True):
        assert run.metrics["iteration"].tolist() == list(range(7)) and len(run.history()) == 4
        np.testing.assert_array_equal(run.metrics["reward"][:3], rewards)


def test_a_last_checkpoint_gives_the_same_weights(cli):
    before = summary("trained")
    Path("trained/summary.json").write_text(json.dumps(before | {"status": "interrupted"}))
    assert cli("resume trained")[0] == 0
    assert summary("trained")["params_sha256"] == before["params_sha256"]


def test_folders_are_reported_and_compared(cli):
    assert [cli("report --trust", name)[0] for name in ("custom", "gymnasium", "solved")] == [0] * 3
    assert "return_greedy:" in Path("custom/report.html").read_text()
    status, output = cli("compare trained custom gymnax sweep --metric return_greedy")
    assert status == 0 and f"{summary('custom')['return_greedy']:.5g}" in output


def test_a_key_that_a_config_lacks_takes_its_general_value(cli):
    cli(TINY, "hydra.run.dir=run")
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    del config["log_rows"], config["algo"]["returns"], config["policy"]["degree"]
    del config["algo"]["critic"]["aids"], config["env"]["max_steps"]
    Path("run/config.yaml").write_text(yaml.safe_dump(config))
    assert "Identical" in cli("reproduce run")[1]


@pytest.mark.parametrize(
    ("algo", "env"),
    [(algo, "lqr") for algo in ALGORITHMS] + [("ppo", env) for env in composer.options("env")],
)
def test_the_general_values_are_those_that_hydra_composes(algo, env):
    job = composer.master([f"algo={algo}", f"env={env}", "hparams=general"])
    composed = {
        k: v for k, v in OmegaConf.to_container(job).items() if k not in ("hydra", "hparams")
    }
    ours = OmegaConf.to_container(OmegaConf.create(yaml.safe_dump(general_values(composed))))
    policy = {"policy": ours["policy"]} if algo == "finite_difference" else {}
    assert dict(leaves(ours)) == dict(leaves(composed | policy))
