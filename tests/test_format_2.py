"""Run directories that release 0.2.0 wrote. answers.json holds the actions of their policies."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from support import TESTS, summary

import pgrun

FIXTURES = TESTS / "fixtures" / "format_2"
ANSWERS = json.loads((FIXTURES / "answers.json").read_text())
COMPLETED = ["savings", "mixed", "own", "cnn", "gru", "gymnasium", "wrapped", "extension"]


@pytest.fixture(autouse=True)
def copy_fixtures(in_an_empty_folder):
    shutil.copytree(FIXTURES, ".", dirs_exist_ok=True)


@pytest.mark.parametrize("name", ANSWERS)
def test_a_run_opens_whole_and_acts_as_it_did(name):
    run, expected = pgrun.load(name, trust=True), ANSWERS[name]
    assert run.summary["format_version"] == 2
    assert run.metrics["env_steps"][-1] == run.summary["env_steps"]
    assert len(run.history()) == len(list(Path(name).glob("snapshots/*")))

    obs = np.array(expected["obs"])
    mask = expected["mask"] and {part: np.array(x) for part, x in expected["mask"].items()}
    jax.tree.map(
        lambda actual, saved: np.testing.assert_allclose(actual, saved, rtol=1e-4, atol=1e-6),
        run.step(obs, None, mask)[0],
        jax.tree.map(np.array, expected["act"], is_leaf=lambda x: isinstance(x, list)),
    )
    output = run.history()[-1][1].output(run.task.flat_observations(obs, mask))
    np.testing.assert_allclose(output, expected["output"], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", COMPLETED)
def test_a_completed_run_extends_from_its_last_policy(cli, name):
    source = pgrun.load(name, trust=True)
    status, output = cli("extend", name, "--trust total_iterations=14 hydra.run.dir=extended")
    assert status == 0 and "did not repeat" not in output, output
    extended = pgrun.load("extended", trust=True)
    assert extended.metrics["iteration"].tolist() == list(range(15))
    row_count = len(source.metrics["reward"])
    np.testing.assert_array_equal(extended.metrics["reward"][:row_count], source.metrics["reward"])


@pytest.mark.parametrize("name", ["interrupted", "sweep", "search"])
def test_an_interrupted_run_resumes_from_its_checkpoint(cli, name):
    directories = [path.parent for path in Path(name).rglob("metrics.csv")]
    before = [pgrun.load(directory, trust=True) for directory in directories]
    saved = [(run.metrics["reward"], run.config.algo.lr) for run in before]
    status, output = cli("resume --trust", name)
    assert status == 0 and "damaged" not in output, output
    for directory, (rewards, lr) in zip(directories, saved, strict=True):
        run = pgrun.load(directory, trust=True)
        assert run.summary["status"] == "completed" and run.config.algo.lr == lr
        assert run.metrics["iteration"].tolist() == list(range(7))
        np.testing.assert_array_equal(run.metrics["reward"][: len(rewards)], rewards)


@pytest.mark.parametrize("name", ["mixed", "gymnasium", "find"])
def test_a_completed_run_is_scored_as_it_was(cli, name):
    assert cli("eval", name, "--trust hydra.run.dir=scored")[0] == 0
    scored = json.loads(Path("scored/eval.json").read_text())
    assert scored["return_greedy"] == pytest.approx(summary(name)["return_greedy"], rel=1e-4)


def test_runs_are_reported_and_compared(cli):
    for name in ("find", "own", "gymnasium"):
        assert cli("report --trust", name)[0] == 0
    assert summary("find")["find"] in Path("find/report.html").read_text()
    status, output = cli("compare --metric return_greedy find sweep search", *COMPLETED)
    assert status == 0 and f"{summary('gru')['return_greedy']:.5g}" in output
