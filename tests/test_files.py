"""Income and demonstration files, as people really save them."""

import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import flat, plan, summary

import pgrun
from pgrun.core.errors import BadInput
from pgrun.storage import files
from pgrun.storage.tables import read_table

INCOME = "income,p1,p2,p3\n0.5,0.8,0.2,0\n1.25,0.1,0.8,0.1\n2,0,0.25,0.75\n"
SHOWN = "a,y,r,a_next\n0,0.36,0.02,0\n1.5,0.9,0.01,1.25\n3,2.25,0.04,4.125\n"


def income(content):
    Path("file.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    chain = plan("algo=exact env.income.file=file.csv").task.income
    return np.c_[chain.levels, chain.transition]


def shown(content, env="savings"):
    Path("file.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return flat(
        plan(f"algo=bc env={env} algo.demonstrations=file.csv").program.algorithm.demonstrations
    )


@pytest.mark.parametrize(
    ("read", "clean"), [(income, INCOME), (shown, SHOWN)], ids=["income", "shown"]
)
@given(
    separator=st.sampled_from([",", ";", "\t", ", "]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    extras=st.sets(
        st.sampled_from(["comma", "upper", "blank", "title", "index", "quotes", "reversed"])
    ),
)
def test_any_way_of_saving_gives_the_clean_result(read, clean, separator, ending, encoding, extras):
    rows = [line.split(",") for line in (clean.upper() if "upper" in extras else clean).split()]
    if "reversed" in extras:
        rows = [row[::-1] for row in rows]
    if "index" in extras:
        rows = [[str(i - 1) if i else "", *row] for i, row in enumerate(rows)]
    if "comma" in extras and ("," not in separator or "quotes" in extras):
        rows = [[cell.replace(".", ",") for cell in row] for row in rows]
    lines = [
        separator.join(f'"{cell}"' if "quotes" in extras else cell for cell in row) for row in rows
    ]
    if "blank" in extras:
        lines = ["", lines[0], separator * 3, *lines[1:], ""]
    if "title" in extras:
        lines.insert(0, "Income of a household, y; Zürich 2026")
    np.testing.assert_array_equal(read(ending.join(lines).encode(encoding)), read(clean))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_typographic_minus_is_read_in_a_file_of_any_length(encoding):
    for seed in range(200):
        values = np.random.default_rng(seed).normal(size=(1 + seed % 20, 3)).round(seed % 5)
        rows = "".join(",".join(map(str, row)).replace("-", "−") + "\n" for row in values.tolist())
        Path("file.csv").write_text("obs_0,action,reward\n" + rows, encoding)
        np.testing.assert_array_equal(read_table(Path("file.csv"), ["action"]).values, values)


def test_the_chain_is_used_as_given_in_any_order_of_states():
    np.testing.assert_array_equal(income(INCOME), np.loadtxt(INCOME.split()[1:], delimiter=","))
    np.testing.assert_allclose(
        income("income,p1,p2\n2,0.6,0.4\n1,0.1,0.9"), [[1, 0.9, 0.1], [2, 0.4, 0.6]]
    )


def test_thousands_are_read_where_a_decimal_mark_shows_what_they_are():
    for row in ('income,p1\n"2,000.5",1', "income;p1\n2.000,5;1", "income;p1\n2 000,5;1"):
        assert income(row).tolist() == [[2000.5, 1]]
    assert income("income,p1\n1\xa0250,1").tolist() == [[1250, 1]]


def test_rounded_probabilities_are_renormalised():
    rows = "".join(f"{y},0.333,0.333,0.333\n" for y in (1, 2, 3))
    np.testing.assert_allclose(income("income,p1,p2,p3\n" + rows)[:, 1:], 1 / 3)


@pytest.mark.parametrize(
    ("read", "content", "message"),
    [
        (income, "income,p1,p2\n1,0.9,0.3\n2,0.1,0.7", "transposed"),
        (income, "income,p1,p2\n1,0.9,0.1\n2,0.5,0.4", "line 3: the probabilities sum to 0.9"),
        (income, "income,p1,p2\n1,1.1,-0.1\n2,0.5,0.5", "line 2: a probability is negative"),
        (income, "income,p1,p2\n1,0.5,0.5", "1 rows and 2 probability columns"),
        (income, "income,p1,p2\n1,0.5,0.5\n1,0.5,0.5", "two states have this income"),
        (income, 'income,p1,p2\n"1,250",0.5,0.5\n"2,500",0.5,0.5', "line 2: '1,250' is ambiguous"),
        (income, "income\tp1\n1,250\t1", "decimals or thousands"),
        (income, "income;p1;p2\n1.250;0,5;0,5\n2.500;0,5;0,5", "both points and commas"),
        (income, "income,p1,p2\n1,0,5,0,5\n2,0,5,0,5", "line 2: 5 cells under 3 column names"),
        (income, "1,0.5,0.5\n2,0.5,0.5", "no column named income"),
        (income, "", "is empty"),
        (shown, "a,y,a_next\n0,1,0", "no column named r"),
        (shown, "a,y,r,a_next\n\n0,1,0,0\n0,one,0,0", "line 4: 'one' is not a number"),
        (shown, "a,y,r,a_next\n0,1,0,nan", "line 2: 'nan' is not a number"),
        (shown, "a,y,r,a_next\n0,1,0", "line 2: a cell is empty"),
        (shown, "a,y,r,a_next\n0,1,0,0\n1,1,0,2.5", "line 3: a_next=2.5 is impossible"),
        (lambda text: shown(text, "corridor"), "obs_0,action\n1,2", "whole number from 0 to 1"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named_with_its_line(read, content, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        read(content)


def test_a_file_past_the_limit_is_refused_unread():
    with open("huge.csv", "wb") as file:
        file.truncate(files.MAX_FILE_BYTES + 1)
    with pytest.raises(BadInput, match="larger than the limit"):
        plan("env.income.file=huge.csv")


@pytest.mark.long
def test_a_solution_is_exported_cloned_and_carried_on_by_another_method(cli):
    env = "env.rate.sigma=0 report=false"
    assert cli("solve", env, "hydra.run.dir=exact")[0] == 0
    assert cli("eval exact eval_episodes=30 --export shown.csv")[0] == 0
    exported = np.genfromtxt("shown.csv", delimiter=",", names=True)
    assert len(set(exported["episode"])) == 30 and (exported["a_next"] == 0).mean() > 0.1

    small = "algo=bc policy.width=16 algo.optimizer=adam algo.lr=0.01 total_steps=3e5"
    status, output = cli(small, env, "algo.demonstrations=shown.csv hydra.run.dir=clone")
    assert status == 0, output
    assert summary("clone")["consumption_error"] < 0.02 and summary("clone")["env_steps"] == 0

    status, output = cli(
        "algo=a2c init=clone algo.optimizer=sgd algo.lr=0 env.beta=0.9 total_iterations=1",
        env,
        "hydra.run.dir=next",
    )
    assert status == 0, output
    obs = [[0.5, 0.9, 0.02], [4.0, 1.4, 0.02]]
    np.testing.assert_allclose(pgrun.load("next").act(obs), pgrun.load("clone").act(obs), rtol=1e-5)
    assert "Clone it with algo=bc" in cli("init=exact")[1]
    assert "another environment" in cli("env=lqr init=clone")[1]


def test_off_policy_learns_from_a_saved_runs_episodes(cli):
    cli("solve env=corridor report=false hydra.run.dir=coin")
    status, output = cli(
        "algo=off_policy env=corridor env.initial_right=0.48 algo.lr=0.005 algo.behaviour=coin "
        "report=false hydra.run.dir=run"
    )
    assert status == 0, output
    run = pgrun.load("run")
    assert run.summary["exact_return"] > -11.75
    assert run.metrics["effective_sample_size"][1] < run.metrics["effective_sample_size"][-1]
