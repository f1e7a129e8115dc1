"""Intervals, tables and figures that must not mislead, and what the savings task says of itself."""

import csv
import itertools
import time
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from matplotlib.figure import Figure as Canvas
from scipy import stats
from support import plan

from pgrun.cli.overrides import expand
from pgrun.core.errors import RunFailed
from pgrun.reports import drawing, plots, statistics
from pgrun.storage.folder import RunFolder
from pgrun.tasks.figure import Figure, Panel, Series
from pgrun.tasks.savings import figures
from pgrun.tasks.savings.scores import benchmark
from pgrun.tasks.savings.solution import fixed_point

SCORES = {
    "normal": stats.norm(),
    "normal, far from 0": stats.norm(100),
    "heavy tails": stats.t(3),
    "uniform": stats.uniform(),
    "exponential": stats.expon(),
    "log-normal 0.5": stats.lognorm(0.5),
    "log-normal 1": stats.lognorm(1),
}


@pytest.mark.parametrize("seeds", [2, 3, 4, 5, 10, 30])
@pytest.mark.parametrize("name", SCORES)
def test_intervals_cover(name, seeds):
    scores = SCORES[name]
    samples = scores.rvs((20_000, seeds), random_state=0)
    middle = scores.ppf(np.linspace(0.25, 0.75, 2001)).mean()
    for statistic, truth in (
        (statistics.mean, scores.mean()),
        (statistics.interquartile_mean, middle),
    ):
        _, low, high = statistic(samples)
        assert 0.942 < ((low <= truth) & (truth <= high)).mean() < 0.995


@pytest.mark.parametrize("seeds", [2, 5, 30, 5000])
def test_the_interval_of_scores_of_both_signs_is_students(seeds):
    values = np.linspace(-1, 2, seeds)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert statistics.mean(values)[1:] == pytest.approx(tuple(expected), rel=1e-4)


@pytest.mark.parametrize("unit", [1e-200, -1, 1e200])
def test_intervals_follow_the_unit_and_the_sign(unit):
    values = np.array([1.0, 1.5, 2, 4, 9])
    for statistic in (statistics.mean, statistics.interquartile_mean):
        scaled = np.array(statistic(unit * values)) / unit
        np.testing.assert_allclose(sorted(scaled), sorted(statistic(values)))


def test_middle_runs_that_tie_do_not_make_the_interquartile_mean_certain():
    _, low, high = statistics.interquartile_mean(np.array([1.0, 5, 5, 9]))
    assert low < 1 and high > 9


@given(arrays(float, st.integers(2, 20), elements=st.floats(-100, 100)))
def test_the_interquartile_mean_is_scipys_trimmed_mean(values):
    value, low, high = statistics.interquartile_mean(values)
    assert value == pytest.approx(stats.trim_mean(values, 0.25), abs=1e-9)
    assert low <= value <= high


def saved(path, score, seed=0, lr=0.1, steps=1000, status="completed", **keys):
    folder = RunFolder(Path(path))
    folder.path.mkdir(parents=True)
    folder.write_config(
        {"seed": seed, "algo": {"name": "ppo", "lr": lr}, "env": {"name": "lqr"}, "policy": {}}
        | {"total_steps": 1000, "provenance": {"typed": ["algo.lr"]}}
        | keys
    )
    scores = {"headline": {"metric": "score", "higher_is_better": True}, "score": score}
    folder.write_summary(
        {"status": status, "env_steps": steps, "params_sha256": "0"}
        | (scores if status == "completed" else {})
    )
    folder.file("metrics.csv").write_text(f"iteration,env_steps,score\n0,0,0\n1,{steps},{score}\n")


def table(path):
    with open(path, encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(("status", "why"), [("diverged", "diverged"), ("completed", "not finite")])
def test_a_setting_with_a_failed_run_has_no_score_anywhere(cli, status, why):
    for lr, seed in itertools.product((0.1, 0.2), range(3)):
        saved(f"runs/{lr}-{seed}", seed, seed, lr)
    saved("runs/lucky", 777.0, 0, 0.9)
    saved("runs/unlucky", np.nan, 1, 0.9, status=status)
    code, output = cli("compare runs --out out")
    assert code == 0 and f"1 {why}" in output and "777" not in output
    assert "777" not in Path("out/comparison.tex").read_text()
    for path in Path("out").rglob("*.csv"):
        assert "777.0" not in path.read_text()
    assert "Not drawn" in Path("out/report.html").read_text()


@pytest.mark.parametrize("budget", [{"total_steps": 8000}, {}])
def test_unequal_budgets_are_shown(cli, budget):
    saved("a", 1.0)
    saved("b", 2.0, lr=0.2, steps=8000, **budget)
    assert "8,000" in cli("compare a b --out out")[1]
    assert "8,000" in Path("out/comparison.tex").read_text()
    assert [row["steps"] for row in table("out/comparison.csv")] == ["1000", "8000"]


def test_repeats_that_differ_are_both_shown_in_any_order(cli):
    for name, score in (("a", 1.0), ("b", 2.0)):
        saved(f"{name}/0", score)
        saved(f"{name}/1", 5.0, seed=1)
    cli("compare a b --out ab")
    cli("compare b a --out ba")
    assert [row["mean"] for row in table("ab/comparison.csv")] == ["3.0", "3.5"]
    for name in ("comparison.csv", "comparison.tex", "plots/curves.csv"):
        assert Path("ab", name).read_text() == Path("ba", name).read_text()


def test_an_identical_repeat_counts_once_and_says_so(cli):
    saved("a", 1.0, lr=1)
    saved("b", 1.0, lr=1.0)
    saved("c", None, lr=1, status="interrupted")
    output = cli("compare c b a --out out")[1]
    assert "1 identical" in output and "1 interrupted" in output
    assert [(row["runs"], row["mean"]) for row in table("out/comparison.csv")] == [("1", "1.0")]


def test_close_values_have_distinct_labels(cli):
    labels = ["0.999999", "1", "1.000001"]
    for label in labels:
        saved(f"runs/{float(label):f}", 5.0, lr=float(label))
    assert [x.split()[0] for x in cli("compare runs --out out")[1].splitlines()[1:4]] == labels
    assert all(f"\n{x} &" in Path("out/comparison.tex").read_text() for x in labels)


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize(
    "ends", [(1e-20, 9e-20), (0.999999, 1.000001), (1e20, 9e20), (1e6, 1e6 + 1), (1e-30, 1)]
)
def test_each_tick_says_its_value(ends, log):
    axes = Canvas().add_subplot()
    plots._draw_panel(axes, Panel("x", "y", [Series("s", ends, ends)], log_x=log, log_y=log))
    ticks = axes.get_xticks()
    spelled = str.maketrans({"−": "-", "k": "e3", "M": "e6", "G": "e9"})
    read = [float(label.get_text().translate(spelled)) for label in axes.get_xticklabels()]
    assert len(ticks) > 1
    np.testing.assert_allclose(read, ticks, rtol=1e-12, atol=np.diff(ticks).min() / 100)


def test_a_users_matplotlib_settings_change_nothing():
    figure = Figure("f", "", [Panel("a_1 %", "y", [Series("s", [1, 2], [3, 4])])])
    plain = plots.files_of(figure)["png"]
    theirs = {"text.usetex": True, "savefig.bbox": "tight", "axes.facecolor": "black"}
    with matplotlib.rc_context(theirs):
        assert plots.files_of(figure)["png"] == plain
        assert matplotlib.rcParams["text.usetex"]


def savings(keys):
    task = plan(f"algo=exact env.rate.sigma=0 {keys}").task
    solved = benchmark(task)
    exact = {f"{k}_exact": v for k, v in solved.optimal.statistics(solved.mass).items()}
    return exact, task.remarks(exact | {"mean_rate": task.rate.mean})


def test_a_bound_that_few_households_reach_is_reported_if_it_moves_the_mean():
    free, silence = savings("env.beta=0.97 env.a_max=200")
    bound, [remark] = savings("env.beta=0.97 env.a_max=20")
    assert bound["share_at_a_max_exact"] < 0.005 and not silence
    assert bound["mean_assets_exact"] < 0.995 * free["mean_assets_exact"]
    quoted = float(remark.split(" and are ")[1].split()[0])
    assert quoted == pytest.approx(free["mean_assets_exact"], rel=0.002) and "Raise it" in remark
    assert not savings("env.beta=0.97 env.a_max=40")[1]


def test_patient_households_are_not_advised_a_higher_bound():
    _, [remark] = savings("env.beta=0.99")
    assert "Raise it" not in remark and "β(1+r) = 1.0098" in remark


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_what_is_not_finite_is_no_fixed_point(value):
    with pytest.raises(RunFailed, match="not finite"):
        fixed_point(lambda x: x * [1, value], np.ones(2), 1e-8, "It")


def test_savings_statistics_and_figures_do_not_depend_on_the_unit_of_money():
    usual, _ = savings("env.a_max=3")
    tiny, _ = savings("env.a_max=3e-15 env.income.mean=1e-15 env.eps=1e-21")
    for name in ("constrained_share_exact", "share_at_a_max_exact", "gini_exact"):
        assert tiny[name] == pytest.approx(usual[name], rel=1e-4)
    assert figures._percent_gap(np.array([2e-15]), np.array([1e-15])) == pytest.approx(100)


@pytest.mark.long
def test_gradients_are_measured_with_five_states_and_in_any_unit(cli):
    matrix = str((0.5 * np.eye(5)).tolist()).replace(" ", "")
    env = f"env=lqr env.A={matrix} env.gamma=0.5 report=false"
    assert cli("algo=reinforce", env, "total_iterations=3 hydra.run.dir=run")[0] == 0
    status, output = cli(
        "gradients", env, "init=run env.Q=1e-12 env.R=1e-12 --batches 128 hydra.run.dir=out"
    )
    assert status == 0, output
    pathwise = next(row for row in table("out/gradients.csv") if row["estimator"] == "pathwise")
    assert abs(float(pathwise["bias"])) < 0.1


def test_a_grid_over_a_range_of_floats_excludes_its_end():
    assert len(expand(["algo.lr=range(0,0.9,0.3)"])) == 3


def test_workers_draw_what_this_process_would(monkeypatch):
    series = [Series("line", [0, 1], [0, slope]) for slope in range(1, 7)]
    figures = [Figure("x", "", [Panel("x", "y", [one])]) for one in series]
    expected, here = [plots.files_of(figure)["png"] for figure in figures], []
    usual = plots.files_of
    slowly = lambda figure: here.append(time.sleep(1)) or usual(figure)
    monkeypatch.setattr(plots, "files_of", slowly)
    monkeypatch.setattr(drawing, "usable_cores", lambda: 2)
    assert [files["png"] for _, files in drawing.draw_all(figures)] == expected and len(here) < 6
