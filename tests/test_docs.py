"""The manual's commands and code, run in order at a small budget."""

import re
import shlex
from pathlib import Path

import pytest
from support import ROOT, composer, long_unless, plan

from pgrun.cli.main import main
from pgrun.cli.overrides import expand
from pgrun.cli.sweep_task import checked_plans
from pgrun.learning.metrics import GLOSSARY

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SMALL = ["total_iterations=2", "evaluations=1", "report=false", "audit=false", "population=16"]
SMALL_BY_COMMAND = {
    "audit": ["--steps", "1e5"],
    "extend": ["total_iterations=4"],
    "solve": ["report=false", "population=16"],
    "find": ["report=false", "population=16", "env.rate.sigma=0"],
    "gradients": ["--batches", "128"],
}


WITH_COMMANDS = {page.stem: page for page in PAGES if "\npgrun " in page.read_text("utf-8")}
QUICK = set(WITH_COMMANDS) - {"methods", "research", "recipes", "own_models", "find"}


@pytest.mark.parametrize("name", long_unless(WITH_COMMANDS, *QUICK))
def test_the_commands_work(name):
    page = WITH_COMMANDS[name]
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.S):
        if model := re.search(r"^class (\w+)\(", code, re.M):
            assert code.count("\n") < 60
            Path(re.sub(r"\B([A-Z])", r"_\1", model[1]).lower() + ".py").write_text(code)
        elif language == "python":
            exec(code, {})
        elif language == "yaml":
            Path("my_conf/experiment").mkdir(parents=True)
            Path("my_conf/experiment/patient.yaml").write_text(code)
        for line in (line for line in code.splitlines() if language == "bash"):
            command, *arguments = shlex.split(line, comments=True)
            small = SMALL_BY_COMMAND.get(arguments[0], []) if arguments[0].isalpha() else SMALL
            if small is SMALL or arguments[0] == "extend":
                arguments = [word for word in arguments if not word.startswith("total_steps=")]
            # The default for a user's model takes long to compile, and has tests of its own.
            if small is SMALL and "env=custom" in arguments and page.stem != "own_models":
                arguments.append("hparams=general")
            # A learned search needs a real budget, so a benchmark runs this one.
            if arguments[0] == "find" and "algo=exact" not in arguments:
                assert main([*arguments, "--cfg", "job"]) == 0
                plan("env=custom env.path=economy.py:Economy")
                continue
            assert command != "pgrun" or main([*arguments, *small]) == 0, arguments


@pytest.mark.parametrize("name", composer.options("experiment"))
def test_every_job_of_an_experiment_is_valid(name):
    params = composer.master([f"experiment={name}"]).hydra.sweeper.params or {}
    jobs = expand([f"experiment={name}", *(f"{k}={v}" for k, v in params.items()), "seed=0"])
    plans = checked_plans(composer, jobs)
    assert len(plans) > 1 or plans[0].settings.find


def test_the_glossary_and_the_links_are_current():
    manual = (ROOT / "docs" / "configuration.md").read_text("utf-8")
    assert all(f"| `{name}` | {meaning} |" in manual for name, meaning in GLOSSARY.items())
    for page in PAGES:
        for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8")):
            assert (page.parent / link).exists(), link
