"""A stranger's run folder runs no code and reads nothing outside itself; labels stay text."""

import csv
import json
import os
import shutil
from pathlib import Path

import pytest
import yaml
from support import TESTS, TINY, probe, summary

import pgrun
from pgrun.storage.config import put

PAYLOAD = "open('ran', 'w').close()\n"
GYMNASIUM = {"_target_": "pgrun.tasks.gymnasium.Gymnasium", "name": "gymnasium", "gamma": 0.99}


def edit(folder, key, value):
    path = Path(folder, "config.yaml")
    config = yaml.safe_load(path.read_text())
    put(config, key, value)
    path.write_text(yaml.safe_dump(config))


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("env._target_", "payload.Env", "--trust"),
        ("algo._target_", "payload.Method", "--trust"),
        ("env", {"name": "custom", "path": "payload.py:Env"}, "--trust"),
        ("env", GYMNASIUM | {"id": "payload:Env-v0"}, "--trust"),
        ("env", GYMNASIUM | {"id": "Ant-v5", "xml_file": "../secret.csv"}, "--trust"),
        ("env._target_", "pgrun.tasks.savings.scores.threading", "not a subclass"),
        ("env.beta", "${oc.env:HOME}", "interpolation"),
        ("env.income.file", "../secret.csv", "outside its run folder"),
        ("env.income.file", "link.csv", "outside its run folder"),
        ("init", "..", "outside its run folder"),
        ("hydra", {"callbacks": {"x": {"_target_": "payload.Callback"}}}, "not a saved config"),
    ],
)
def test_a_hostile_config_is_refused(cli, monkeypatch, key, value, message):
    shutil.copytree(TESTS / "fixtures" / "format_1" / "trained", "run")
    for place in ("payload.py", "run/payload.py"):
        Path(place).write_text(PAYLOAD)
    monkeypatch.syspath_prepend(".")
    Path("secret.csv").write_text("income,p1\n1,1\n")
    os.symlink("../secret.csv", "run/link.csv")
    Path("run/summary.json").write_text(json.dumps(summary("run") | {"status": "interrupted"}))
    edit("run", key, value)
    for command in (
        "resume run",
        "reproduce run",
        "reproduce run -m seed=1,2",
        "eval run",
        "report run",
        "init=run",
    ):
        status, output = cli(command)
        assert status == 2 and message in output, command
    with pytest.raises(pgrun.BadInput):
        pgrun.load("run").act([0, 1, 0])
    assert not Path("ran").exists() and not Path("outputs").exists()


def test_a_link_cannot_make_resume_write_outside(cli):
    shutil.copytree(TESTS / "fixtures" / "format_1" / "trained", "run")
    Path("run/summary.json").write_text(json.dumps(summary("run") | {"status": "interrupted"}))
    Path("thesis.txt").write_text("x" * 10_000)
    Path("run/metrics.csv").unlink()
    os.symlink("../thesis.txt", "run/metrics.csv")
    assert cli("resume run")[0] == 2
    assert Path("thesis.txt").read_text() == "x" * 10_000


def test_a_custom_run_opens_with_trust_and_its_labels_stay_text(cli, monkeypatch):
    status, output = cli(
        probe("Target"),
        "algo=reinforce policy=linear algo.lr=0.05 env.slope=-2 "
        "total_iterations=400 hydra.run.dir=run",
    )
    assert status == 0 and summary("run")["action_error"] < 0.1, output
    monkeypatch.setenv("XDG_DATA_HOME", str(Path("stranger").resolve()))
    assert pgrun.load("run").summary["status"] == "completed"
    assert cli("eval run")[0] == 2 and cli("eval run --trust")[0] == 0
    assert pgrun.load("run", trust=True).act([1.0])[0] == pytest.approx(-2, abs=0.1)
    page = Path("run/report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page
    assert "'=1+1" in Path("run/plots/___own.csv").read_text()


def test_labels_stay_text_in_a_comparison(cli):
    cli("-m", TINY, "seed=0,1 hydra.sweep.dir=sweep")
    label = r"=cmd|<img src=x>$_{\input{/x}}%&"
    edit("sweep/0", "hparams", label)
    assert cli("compare sweep --out out")[0] == 0
    assert "<img src=x>" not in Path("out/report.html").read_text()
    assert r"\$\_\{\textbackslash{}input\{/x\}\}\%\&" in Path("out/comparison.tex").read_text()
    with open("out/comparison.csv") as file:
        assert next(csv.DictReader(file))["hparams"] == f"'{label}"


def test_a_folder_cannot_start_a_download(cli, monkeypatch):
    def download(*_):
        raise RuntimeError("a download was asked for")

    monkeypatch.setattr("pgrun.envs.gymnax_adapter._simulator", download)
    shutil.copytree(TESTS / "fixtures" / "format_1" / "trained", "run")
    Path("run/summary.json").write_text(json.dumps(summary("run") | {"status": "interrupted"}))
    gymnax = {"_target_": "pgrun.tasks.gymnax.Gymnax", "name": "gymnax", "gamma": 0.99}
    edit("run", "env", gymnax | {"id": "MNISTBandit-bsuite", "max_steps_in_episode": None})
    for command in ("resume run", "reproduce run", "eval run", "report run", "init=run"):
        status, output = cli(command)
        assert status == 2 and "--trust" in output, command
    assert "a download was asked for" in cli("resume run --trust")[1]
