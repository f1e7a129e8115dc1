"""A researcher's project: their own code, logs, extensions, videos, lists and comparisons."""

import csv
import json
import shutil
import subprocess
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import stats
from support import LOOPBACK_ONLY, TESTS, TINY, flat, plan, succeed, summary, train

import pgrun
from pgrun.cli.help import COMMANDS
from pgrun.learning.metrics import explained_variance
from pgrun.reports.plots import drawn
from pgrun.reports.ranking import beats
from pgrun.runs.progress import Monitor

FILE = TESTS / "envs" / "walk.py"
SIZES = "algo.num_envs=4 algo.rollout_steps=8 algo.minibatches=1 policy.width=8 algo.lr=0.01"
WALK = f"env=gymnasium env.path={FILE}:Walk {SIZES} total_iterations=30 report=false"
NASTY = "=1+1 <script>&_%$#{x}\\"


def rows(path):
    with open(path) as file:
        return list(csv.DictReader(file))


def test_an_own_environment_is_copied_logs_its_info_and_is_filmed(cli, monkeypatch):
    shutil.copy(FILE, "mine.py")
    assert cli(WALK, "env.path=mine.py:doubled report=true hydra.run.dir=run")[0] == 0
    Path("mine.py").unlink()
    run = pgrun.load("run")
    assert run.summary["return_greedy"] == 2 and run.summary["success_rate"] == 1
    assert set(run.metrics["info_two"][1:]) == {2} and "info_lost" not in run.metrics
    np.testing.assert_allclose(
        2 * run.metrics["success_rate"][2:], run.metrics["episode_return"][2:], 1e-5
    )
    page = Path("run/report.html").read_text()
    assert "plots/diagnostics" in page and "<b>" not in page
    assert {row["y_label"] for row in rows("run/plots/logged.csv")} == {"info two", "info =<b> $ x"}

    assert cli("eval run --best --video play.gif")[0] == cli("eval run --video play.MP4")[0] == 0
    with Image.open("play.gif") as gif:
        gif.seek(3)
        assert gif.n_frames == 4 and gif.convert("RGB").getpixel((28, 12)) == (255, 0, 0)
    assert imageio_ffmpeg.count_frames_and_secs("play.MP4")[0] == 4
    for name, cause in (
        ("play.gif", "never overwrites"),
        ("x.avi", ".mp4"),
        ("no/x.gif", "folder"),
    ):
        assert cause in cli("eval run --video", name)[1]
    assert "Identical" in cli("reproduce run report=false")[1]
    monkeypatch.setenv("XDG_DATA_HOME", str(Path("stranger").resolve()))
    assert "--trust" in cli("eval run")[1]


def test_a_classic_task_is_filmed_and_another_is_refused(cli):
    run = train("env=cartpole algo=reinforce policy=linear total_iterations=1 eval_episodes=1")
    assert cli("eval", run.path, "--video pole.gif")[0] == 0
    with Image.open("pole.gif") as gif:
        assert gif.size == (600, 400) and gif.n_frames > 3
    assert "cannot draw" in cli("eval", train(TINY).path, "--video other.gif")[1]


def test_an_own_method_has_its_bases_keys_and_its_own(cli, monkeypatch):
    keys = f"{WALK} total_iterations=3 algo.path={FILE}:Same"
    runs = pgrun.sweep(*keys.split(), "algo=ppo,custom")
    assert runs[0].summary["params_sha256"] == runs[1].summary["params_sha256"]
    assert runs.table()["method"].tolist() == ["ppo", "Same"]
    keys += f" algo.path={FILE}:Penalised algo.penalty=3"
    runs = pgrun.sweep(*keys.split(), "algo=ppo,custom")
    assert [row["algo"] for row in rows(runs.path / "comparison.csv")] == ["ppo", "Penalised"]
    assert "mean algo.penalty" in cli("-m", keys, "algo=ppo,custom algo.penalti=3")[1]
    assert "clip: 0.2" in cli(keys, "algo=custom --cfg job")[1]
    run = runs[1]
    assert run.metrics["penalty"][-1] == 3 and "clip_fraction" not in run.metrics
    assert "Identical" in cli("reproduce", run.path)[1]
    monkeypatch.setenv("XDG_DATA_HOME", str(Path("stranger").resolve()))
    assert "algo.path" in cli("reproduce", run.path, f"env.path={FILE}:Walk")[1]


@pytest.mark.parametrize(
    ("keys", "status", "cause"),
    [
        (f"{WALK} env.id=CartPole-v1", 2, "one of env.id and env.path"),
        (f"{WALK} env.path={FILE}:Wlak", 2, "The file has: Walk, doubled"),
        (f"{WALK} env.path={FILE}:nothing", 2, "not a gymnasium.Env"),
        (f"{WALK} env.path=gone.py:Walk", 2, "does not exist"),
        (f"{WALK} env.speed=1", 2, "speed"),
        (f"{WALK} env.breaks_at=1", 2, "wind = 1 / (self.breaks_at - self.time)"),
        (f"{WALK} env.breaks_at=3", 1, "wind = 1 / (self.breaks_at - self.time)"),
        (f"{WALK} algo=custom", 2, "needs algo.path"),
        (f"{WALK} algo.path={FILE}:Same", 2, "needs algo=custom"),
        (f"{WALK} algo=custom algo.path={FILE}:Walk", 2, "The file has: Same, Penalised"),
        (f"{WALK} algo=custom algo.path={FILE}:Slip", 2, "return ratio * advantages"),
        (f"{WALK} algo=custom algo.path={FILE}:Penalised algo.penalti=1", 2, "mean algo.penalty"),
        (f"{TINY} name=[a,b]", 2, "one line of text"),
        (f"{TINY} name={'x' * 129}", 2, "limit of 128"),
        (f"{TINY} tags=[a,'']", 2, "one line of text"),
        (f"{TINY} tags=[{','.join(map(str, range(65)))}]", 2, "64 tags"),
        (f"{TINY} wandb=a/b/c", 2, "ENTITY/PROJECT"),
        (f"-m {TINY} hydra/sweeper=search", 2, "a key to vary"),
        (f"-m {TINY} hydra/sweeper=search algo.lr=tag(log,interval(0,1))", 2, "above 0"),
        (f"-m {TINY} hydra/sweeper=search seed=0,1 hydra.sweeper.n_jobs=0", 2, "above 0"),
        ("runs nowhere", 2, "does not exist"),
    ],
)
def test_a_slip_is_named(cli, keys, status, cause):
    found, printed = cli(keys)
    assert found == status and cause in printed, printed
    assert status == 1 or not Path("outputs").exists()


def test_at_a_constant_rate_an_extension_is_the_longer_run(cli):
    keys = f"{WALK} algo.schedule=constant evaluations=1"
    assert cli(keys, "total_iterations=6 hydra.run.dir=short")[0] == 0
    assert cli(keys, "total_iterations=12 hydra.run.dir=long")[0] == 0
    assert cli("extend short total_iterations=12 hydra.run.dir=more")[0] == 0
    more, long = pgrun.load("more"), pgrun.load("long")
    np.testing.assert_allclose(flat(more.actor.params), flat(long.actor.params), atol=1e-5)
    for name in ("env_steps", "value_loss", "success_rate"):
        np.testing.assert_allclose(more.metrics[name], long.metrics[name], 1e-3)
    for keys, cause in (
        ("", "needs the new total"),
        ("total_iterations=6", "total_iterations=12"),
        ("total_iterations=12 policy.width=4", "keeps its run's policy"),
        ("total_iterations=12 algo.num_envs=8", "keeps the shapes"),
    ):
        assert cause in cli("extend short", keys)[1]
    shutil.rmtree("short/checkpoints")
    assert "missing or damaged" in cli("extend short total_iterations=12")[1]
    assert "Identical" in cli("reproduce more")[1]


def test_an_extended_sweep_keeps_its_noise_warms_up_and_is_one_setting(cli):
    keys = "env=lqr algo=reinforce policy.final_noise=0.1 total_iterations=20 report=false"
    assert cli("-m", keys, "seed=0,1 hydra.sweep.dir=short")[0] == 0
    assert cli("extend short total_iterations=60 hydra.sweep.dir=long")[0] == 0
    assert [row["runs"] for row in rows("long/comparison.csv")] == ["2"]
    metrics = pgrun.load("long/1").metrics
    noise, rate = metrics["noise"][20:], metrics["lr"][20:]
    assert np.ptp(noise) == 0 and rate[1] < rate[0] and rate.argmax() == 5 and rate[-1] < rate[2]


def test_the_best_policy_is_that_of_the_best_evaluation():
    run = pgrun.train(*TINY.split(), "algo.lr=3", "algo.schedule=constant", "evaluations=10")
    scores = run.metrics["exact_return"]
    at = np.nanargmax(scores)
    assert run.summary["best_exact_return"] == pytest.approx(scores[at], 1e-5)
    assert run.summary["best_env_steps"] == run.metrics["env_steps"][at] < run.summary["env_steps"]
    best = pgrun.load(run.path, best=True)
    assert best.task.track(best.history()[-1][1]) != best.task.track(best._agent)
    assert best.task.track(best._agent)["exact_return"] == pytest.approx(scores[at], 1e-5)


def test_labels_are_found_again_and_stay_text(cli):
    grid = {"algo.lr": [0.01, 0.05], "seed": range(3), "name": NASTY, "tags": ["@a", 7]}
    runs = pgrun.sweep(*TINY.split(), grid)
    other = pgrun.train(*TINY.split(), "name=plain", "tags=b", "algo.lr=0.1", "report=true")
    table = pd.DataFrame(runs.table())
    assert len(runs) == 6 and table["algo.lr"].tolist() == [0.01] * 3 + [0.05] * 3
    assert table["exact_return"][4] == runs[4].summary["exact_return"]
    assert runs[0].config.name == NASTY and runs[0].config.tags == ["@a", "7"]
    for html in (runs._repr_html_(), runs[0]._repr_html_()):
        assert "&lt;script&gt;" in html and "<script>" not in html
    assert "data:image/png" in other._repr_html_()

    count = lambda *filters: len(pgrun.load_runs("outputs", *filters))
    assert count() == 7 and count("tags=7") == count("name==1*") == count("tags!=b") == 6
    assert count("algo=reinforce", "algo.lr>=5e-2") == 4 and count("seed=1,2", "algo.lr<0.05") == 2
    assert "Did you mean algo.lr?" in cli("runs algo.rl=1")[1]
    (runs[5].path / "summary.json").write_text("{")
    status, printed = cli("runs --sort exact_return --csv all.csv")
    assert (
        status == 0
        and "damaged" in printed.splitlines()[-2]
        and "plain" in printed.splitlines()[-3]
    )
    assert {(row["name"], row["tags"]) for row in rows("all.csv")} >= {(f"'{NASTY}", "'@a, 7")}

    assert cli("compare", runs[0].path, other.path, "--out out")[0] == 0
    assert (
        r"\textless{}script\textgreater{}\&\_\%\$\#\{x\}" in Path("out/comparison.tex").read_text()
    )
    assert "<script>" not in Path("out/report.html").read_text()
    assert {row["name"] for row in rows("out/comparison.csv")} == {f"'{NASTY}", "plain"}


def test_a_label_that_looks_like_a_number_stays_as_typed():
    settings = plan(f"{TINY} name=1e-3 tags=[1.10,v2,'a']").settings
    assert (settings.name, settings.tags) == ("1e-3", ("1.10", "v2", "a"))


def test_settings_are_compared_across_environments_and_on_any_column(cli):
    runs = pgrun.sweep(*TINY.split(), "env=corridor,lqr", {"algo.lr": [0, 0.02], "seed": range(3)})
    # With a rate of 0 a policy stays untrained, and every other run is better.
    first, second = rows(runs.path / "normalised.csv")
    assert first["setting"] == "algo.lr=0.02" and float(second["mean [95% interval]"][:4]) < 0.05
    assert (
        rows(runs.path / "head_to_head.csv")[0]["probability [95% interval]"] == "1.00 [1.00, 1.00]"
    )

    corridor = [run.path for run in runs[:6]]
    assert (
        cli("compare", *corridor, "--metric episode_length --reach exact_return=-70 --out out")[0]
        == 0
    )
    late = [run.metrics["episode_length"][-2:].mean() for run in runs[3:6]]
    assert float(rows("out/comparison.csv")[1]["mean"]) == pytest.approx(np.mean(late))
    steps = [run.metrics["env_steps"][run.metrics["exact_return"] >= -70][0] for run in runs[3:6]]
    never, reached = rows("out/time_to_reach.csv")
    assert (never["reached"], never["steps"]) == ("0 of 3", "") and reached[
        "steps"
    ] == f"{np.median(steps):.0f}"
    assert "must be NUMBER" in cli("compare", *corridor, "--reach soon")[1]


@given(*[st.lists(st.integers(0, 5), min_size=1, max_size=8)] * 2)
def test_the_chance_of_winning_is_mann_and_whitneys(ours, theirs):
    expected = stats.mannwhitneyu(ours, theirs).statistic / len(ours) / len(theirs)
    assert beats([np.array(ours), np.array(theirs)]) == pytest.approx(expected)


@given(st.integers(0, 99), st.sampled_from([1e-25, 1.0, 1e25]))
def test_explained_variance_is_the_textbooks_in_any_units(seed, unit):
    target, error = np.random.default_rng(seed).normal(size=(2, 30))
    found = explained_variance(
        unit * (target + error / 2), unit * target, 1.0 * (np.arange(30) < 20)
    )
    assert found == pytest.approx(1 - error[:20].var() / 4 / target[:20].var(), abs=1e-4)


def test_a_long_legend_stays_inside_its_figure():
    labels = [f"{index}: " + "algo.some_long_key=0.000123456, " * 6 for index in range(5)]
    series = [pgrun.Series(label, [0, 1], [0, i], colour=i) for i, label in enumerate(labels)]
    Path("x.png").write_bytes(
        drawn(pgrun.Figure("x", "", [pgrun.Panel("x", "y", series)]), ["png"])["png"]
    )
    pixels = np.asarray(Image.open("x.png").convert("L"))
    assert (pixels[:, [0, -1]] == 255).all() and (pixels[-1] == 255).all()


def test_the_progress_shows_the_return(capsys, monkeypatch):
    monkeypatch.setattr("pgrun.runs.progress._PLAIN_EVERY", 0)
    Monitor().advanced("job", 0.5, 100, 1.0, 123.0)
    assert "return 123" in capsys.readouterr().err
    run = train(TINY)
    assert f"return {run.metrics['episode_return'][-1]:.5g}" in capsys.readouterr().err


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_its_own_help_with_an_example(cli, name):
    status, printed = cli(name, "--help")
    assert status == 0 and printed.startswith(f"pgrun {name}:") and "Example" in printed


def test_weights_and_biases_gets_the_rows_and_a_strangers_project_gets_nothing(cli):
    if not shutil.which("unshare") or subprocess.run([*LOOPBACK_ONLY, "true"]).returncode:
        pytest.skip("this system gives no network namespace to run W&B in")
    offline = {"wrapper": LOOPBACK_ONLY, "WANDB_MODE": "offline", "HOME": str(Path.cwd())}
    succeed(f"{TINY} wandb=mine name=first tags=[alpha] hydra.run.dir=run", **offline)
    [record] = Path("run/wandb").glob("offline-run-*/*.wandb")
    content = record.read_bytes()
    assert all(word in content for word in (b"mine", b"first", b"alpha"))
    assert content.count(b"episode_return") >= 20
    assert json.dumps(summary("run")["exact_return"]).encode() in content
    succeed(
        "reproduce run hydra.run.dir=again",
        **offline,
        XDG_DATA_HOME=str(Path("stranger").resolve()),
    )
    assert not Path("again/wandb").exists() and pgrun.load("again").config.wandb is None
