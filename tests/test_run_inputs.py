"""A run depends only on what its directory records.

Most tests create a run directory without training, and then build its task as a command would.
"""

import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import composer, plan, summary

import pgrun
from pgrun.cli.compose import Composer
from pgrun.reports.groups import group_runs
from pgrun.runs import user_code
from pgrun.runs.environments import build_task
from pgrun.runs.plan import Plan, make_plan
from pgrun.storage import arguments, code_imports, read_log
from pgrun.storage.config import Job, get
from pgrun.storage.folder import RunFolder
from pgrun.storage.trust import needs_trust
from pgrun.xla.settings import PINNED_OPTIONS

ENVIRONMENT = """
import glob, json, os, sqlite3, sys
from pathlib import Path
import gymnasium, numpy as np
HERE = Path(__file__).parent
def read(path): return float(Path(path).read_text())
{module_code}
class Paid(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2)
    def __init__(self, data=None): self.data = data
    def reset(self, seed=None, options=None): return 0, {{}}
    def step(self, action): return 0, self.get_wage(), True, False, {{}}
    def get_wage(self): return float({expression})
"""
MODEL = """
import os, jax, jax.numpy as jnp, numpy as np, pgrun
from pathlib import Path
{module_code}
class Paid(pgrun.Task):
    action_space, time_limit = pgrun.Discrete(n=2), 1
    def reset(self, key): return jnp.ones(1)
    def step(self, key, state, action): return state, float({expression}), True
"""
GYMNASIUM = "algo=a2c env=gymnasium env.path=project/code/model.py:Paid"
OWN_MODEL = (
    "algo=reinforce env=custom policy=linear total_iterations=1 evaluations=1 population=16 "
    "audit=false report=false"
)
WAGE = "project/code/wage.csv"


def write_file(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(str(content))


def write_environment(expression, module_code=""):
    source = ENVIRONMENT.format(expression=expression, module_code=module_code)
    write_file("project/code/model.py", source)


def create_run(name, *overrides, job=None):
    """Save a run as `Plan.save` does, and give it a summary that `compare` accepts."""
    job = job or composer.job([*GYMNASIUM.split(), *overrides])
    task = build_task(job)
    return Plan(job, job.config, None, task).save(Path(name).absolute())


def get_wage(path, trust=False):
    return build_task(RunFolder(Path(path), trust).job()).make().unwrapped.get_wage()


def forget_imports():
    """Return to the state of a new process."""
    code_imports._imports.clear()


def count_settings(*runs):
    return len(group_runs(list(runs))[0])


# The data file, the code at module level, the wage, the overrides, and whether the copy is usable.
READS = {
    "at import": (WAGE, "W = np.loadtxt(HERE / 'wage.csv')", "W", [], True),
    "in step": (WAGE, "", "json.load(open(HERE / 'wage.csv'))", [], True),
    "parent": ("project/data/w.csv", "", "read(f'{HERE}/../data/w.csv')", [], True),
    "glob": ("project/code/a/1.csv", "", "sum(map(read, HERE.glob('*/*.csv')))", [], True),
    "listdir": (
        "project/code/a/1.csv",
        "NAMES = os.listdir(HERE / 'a')",
        "sum(read(HERE / 'a' / name) for name in NAMES)",
        [],
        True,
    ),
    "config.yaml": ("project/code/config.yaml", "", "read(HERE / 'config.yaml')", [], True),
    "relative": ("wage.csv", "W = np.loadtxt('wage.csv')", "W", [], False),
    "optional": ("w.csv", "", "read('w.csv') if os.path.exists('w.csv') else 0", [], False),
    "absolute": ("far/wage.csv", "", "read('{root}/far/wage.csv')", [], False),
    "argument": ("wage.bin", "", "read(self.data)", ["env.data=wage.bin"], True),
    "nested": ("w.dat", "", "read(self.data[1]['x'])", ["env.data=[0,{x:w.dat}]"], True),
    "directory": ("wages/a/1", "", "read(self.data + '/a/1')", ["env.data=wages"], True),
}


@pytest.mark.parametrize("is_new_process", [False, True])
@pytest.mark.parametrize("change", ["edit", "delete", "move"])
@pytest.mark.parametrize("case", READS)
def test_a_saved_run_reads_its_recorded_bytes_or_names_the_file(
    case, change, is_new_process, tmp_path, monkeypatch
):
    path, module_code, expression, overrides, has_usable_copy = READS[case]
    write_file(path, 3)
    write_environment(expression.replace("{root}", str(tmp_path)), module_code)
    run_path = create_run("run", *overrides).path
    assert get_wage(run_path) == 3

    if change == "edit":
        write_file(path, 4)
    elif change == "delete":
        os.remove(path)
        shutil.rmtree("project")
    else:
        write_file(Path("elsewhere", path), 4)
        run_path = run_path.rename(tmp_path / "elsewhere" / "moved")
        monkeypatch.chdir("elsewhere")
    if is_new_process:
        forget_imports()
    if has_usable_copy or (case, change) == ("absolute", "move"):
        assert get_wage(run_path) == 3 and not needs_trust(RunFolder(run_path))
    else:
        with pytest.raises(pgrun.BadInput, match=Path(path).name):
            get_wage(run_path)


@pytest.mark.parametrize("case", READS)
def test_runs_are_pooled_exactly_when_they_read_the_same_bytes(case, tmp_path):
    path, module_code, expression, overrides, has_usable_copy = READS[case]
    write_environment(expression.replace("{root}", str(tmp_path)), module_code)
    runs = []
    for seed, wage in enumerate((3, 4, 3)):
        write_file(path, wage)
        runs.append(create_run(f"run{seed}", f"seed={seed}", *overrides))
        assert get_wage(runs[-1].path) == wage
    assert (count_settings(runs[0], runs[1]), count_settings(runs[0], runs[2])) == (2, 1)

    if has_usable_copy:
        reproduced = create_run("again", job=Composer(saved=runs[1]).job(["seed=9"]))
        shutil.rmtree(runs[1].path / "inputs", ignore_errors=True)
        forget_imports()
        assert get_wage("again") == 4 and count_settings(runs[1], reproduced) == 1


@pytest.mark.parametrize(
    "listing",
    [
        "glob.glob(f'{HERE}/days/*.csv')",
        "glob.glob('days/*.csv', root_dir=HERE)",
        "HERE.rglob('*.csv')",
        "(HERE / 'days').iterdir()",
        "(f'{top}/{name}' for top, _, names in os.walk(HERE / 'days') for name in names)",
    ],
)
def test_a_file_added_to_a_listed_directory_changes_only_new_runs(listing):
    write_environment(f"sum(read(HERE / path) for path in {listing})")
    write_file("project/code/days/1.csv", 3)
    first = create_run("first")
    write_file("project/code/days/2.csv", 4)
    second = create_run("second", "seed=1")
    assert (get_wage("first"), get_wage("second"), count_settings(first, second)) == (3, 7, 2)


def test_an_optional_file_at_an_absolute_path_cannot_vanish_unnoticed(tmp_path):
    path = tmp_path / "bonus.csv"
    write_file(path, 3)
    write_environment(f"read('{path}') if os.path.exists('{path}') else 0")
    source = Path("project/code/model.py")
    source.write_text(source.read_text().replace("Path(__file__).parent", "None"))
    create_run("run")
    path.unlink()
    with pytest.raises(pgrun.BadInput, match=r"bonus\.csv"):
        get_wage("run")


def test_a_file_first_read_in_training_is_recorded_unless_it_is_newer_than_the_run():
    write_environment("0", "def read_day(day): return np.loadtxt(HERE / f'day{day}.csv')")

    def read_day(run, day):
        with user_code.record_reads(run.job()):
            return sys.modules[build_task(run.job()).module].read_day(day)

    runs = []
    for seed, wage in enumerate((3, 4)):
        write_file("project/code/day1.csv", wage)
        runs.append(create_run(f"run{seed}", f"seed={seed}"))
        assert read_day(runs[-1], 1) == wage
    forget_imports()
    assert read_day(runs[0], 1) == 3 and count_settings(*runs) == 2
    write_file("project/code/day2.csv", 5)
    with pytest.raises(pgrun.BadInput, match=r"day2\.csv"):
        read_day(runs[1], 2)


@pytest.mark.parametrize("case", ["in step", "argument", "directory"])
def test_a_file_past_the_limit_is_hashed_and_checked(case, monkeypatch):
    for module in (arguments, read_log):
        monkeypatch.setattr(module, "MAX_FILE_BYTES", 4)
    path, _, expression, overrides, _ = READS[case]
    write_file(path, 3.0625)
    write_environment(expression)
    create_run("run", *overrides)
    assert not list(Path("run").rglob(Path(path).name)) and get_wage("run") == 3.0625
    write_file(path, 4.0625)
    with pytest.raises(pgrun.BadInput, match=Path(path).parts[0] + ".*changed"):
        get_wage("run")


def test_a_worker_process_records_the_files_that_it_reads():
    write_environment("0", "def read_day(): return read(HERE / 'day.csv')")
    write_file("project/code/day.csv", 3)
    job = create_run("run").job()
    with user_code.record_reads(job):
        package = user_code.export_package(build_task(job).module)
    code = (
        "import sys; from pgrun.runs.user_code import import_package\n"
        "import_package(sys.stdin.buffer.read()).read_day()"
    )
    subprocess.run([sys.executable, "-c", code], input=package, check=True)
    assert [path.read_text() for path in Path("run").rglob("day.csv")] == ["3"]


def test_a_file_that_an_own_methods_argument_names_is_copied():
    write_file("rate.bin", 0.25)
    write_file(
        "method.py",
        "import pgrun\nclass Scaled(pgrun.Reinforce):\n    rate_file: str = ''\n",
    )
    options = "env=corridor algo=custom algo.path=method.py:Scaled algo.rate_file=rate.bin"
    run = plan(options).save(Path("run"))
    write_file("rate.bin", 0.5)
    assert Path(make_plan(run.job()).program.algorithm.rate_file).read_text() == "0.25"


def test_a_database_that_a_native_library_opens_is_recorded():
    query = "sqlite3.connect(HERE / 'data' / 'w.db').execute('pragma user_version').fetchone()[0]"
    write_environment(query)
    os.mkdir("project/code/data")
    for wage in (3, 4):
        with contextlib.closing(sqlite3.connect("project/code/data/w.db")) as database:
            database.execute(f"pragma user_version={wage}")
        create_run(f"run{wage}")
    assert (get_wage("run3"), get_wage("run4")) == (3, 4)


def test_a_package_from_elsewhere_on_the_path_is_an_input(monkeypatch):
    write_file("project/wage_rules/__init__.py", "")
    write_file("project/wage_rules/rates.py", "WAGE = 3")
    monkeypatch.syspath_prepend("project")
    write_environment("rates.WAGE", "from wage_rules import rates")
    create_run("run")
    write_file("project/wage_rules/rates.py", "WAGE = 40")
    with pytest.raises(pgrun.BadInput, match=r"rates\.py"):
        get_wage("run")


def test_a_figure_that_the_models_file_saves_is_no_input():
    write_file("plot.png", "old")
    write_environment("3", "def draw(figure): figure.savefig('plot.png')")
    create_run("run")
    write_file("plot.png", "new")
    assert get_wage("run") == 3


def test_credentials_caches_libraries_and_outputs_are_not_copied(tmp_path):
    paths = ["home/.aws/config", "home/.cache/x.csv", "api_key.txt", "project/code/.env"]
    for path in paths:
        write_file(path, 12345)
    write_environment(
        f"sum(read('{tmp_path}/' + path) for path in {paths}) + read(HERE / 'made.csv')",
        "open(np.__file__).close(); (HERE / 'made.csv').write_text('1')",
    )
    create_run("run", "+hydra.job.env_set.MY_API_KEY=12345")
    files = [path for path in Path("run").rglob("*") if path.is_file()]
    assert {path.name for path in files} == {
        "config.yaml",
        "summary.json",
        "model.py",
        "reads.jsonl",
    }
    assert "12345" not in Path("run/config.yaml").read_text()
    forget_imports()
    assert get_wage("run") == 4 * 12345 + 1


@pytest.mark.parametrize("forgery", ["copy", "entry", "no log", "argument"])
def test_own_code_with_a_strangers_data_needs_trust(forgery):
    path, _, expression, overrides, _ = READS["argument" if forgery == "argument" else "in step"]
    write_file(path, 3)
    write_environment(expression)
    create_run("run", *overrides)
    old_hash = read_log.hash_file(path)
    os.remove(path)
    [copy] = Path("run").rglob(Path(path).name)
    [log] = Path("run").rglob("reads.jsonl")
    copy.write_text("4")
    if forgery == "entry":
        log.write_text(log.read_text().replace(old_hash, read_log.hash_file(copy)))
    elif forgery == "no log":
        log.unlink()
    forget_imports()
    with pytest.raises(pgrun.BadInput, match=r"wage\.csv" if forgery == "copy" else "--trust"):
        get_wage("run")


@given(st.sampled_from(["train", ".", "/", "..", "", "absent.csv", "x" * 300]), st.integers(0, 3))
def test_text_that_is_not_a_data_path_is_passed_unchanged(text, depth):
    os.makedirs("train", exist_ok=True)
    value = text
    for level in range(depth):
        value = [value] if level % 2 else {"inner": value}
    env = {"path": None, "mode": value}
    assert arguments.locate_path_arguments(Job({"env": env}), "env") == env


def test_a_variable_from_the_shell_that_the_code_reads_is_checked(monkeypatch):
    write_environment("W", "W = os.environ.get('WAGE', 0)")
    runs = []
    for wage in (3, 4):
        monkeypatch.setenv("WAGE", str(wage))
        runs.append(create_run(f"run{wage}", f"seed={wage}"))
    assert get_wage("run4") == 4 and count_settings(*runs) == 2
    with pytest.raises(pgrun.BadInput, match="WAGE, which was '3' and is '4'"):
        get_wage("run3")


def test_a_sweep_trains_each_directory_on_its_own_data_and_variables(cli, monkeypatch):
    source = MODEL.format(
        module_code="BASE = np.loadtxt(Path(__file__).with_name('wage.csv'))",
        expression="BASE + int(os.environ['BONUS'])",
    )
    for directory, wage in (("a", 10), ("b", 20)):
        write_file(f"{directory}/model.py", source)
        write_file(f"{directory}/wage.csv", wage)
    paths = "env.path=a/model.py:Paid,b/model.py:Paid +hydra.job.env_set.BONUS=3"
    status, output = cli("-m", OWN_MODEL, paths, "hydra.sweep.dir=sweep")
    assert status == 0, output
    assert [summary(f"sweep/{job}")["return_greedy"] for job in (0, 1)] == [13, 23]

    shutil.rmtree("b")
    monkeypatch.setenv("BONUS", "5")
    RunFolder(Path("sweep/1")).mark_unfinished()
    for command in ("resume sweep", "reproduce sweep/1 hydra.run.dir=again"):
        status, output = cli(command)
        assert status == 0, output
    assert "Identical" in output and cli("eval again hydra.run.dir=scores")[0] == 0
    scores = json.loads(Path("scores/eval.json").read_text()), summary("sweep/1"), summary("again")
    assert [score["return_greedy"] for score in scores] == [23] * 3
    assert pgrun.load("again").simulate(16)["reward"].mean() == 23 and os.environ["BONUS"] == "5"


def test_a_strangers_variables_need_trust(cli, monkeypatch):
    job = composer.job(["algo=reinforce", "env=corridor", "+hydra.job.env_set.X=${seed}", "seed=7"])
    assert get(create_run("run", job=job).config(), "provenance.env_set") == {"X": "7"}
    assert not needs_trust(RunFolder(Path("run")))
    monkeypatch.setenv("XDG_DATA_HOME", str(Path("stranger").resolve()))
    for command in ("resume", "reproduce", "eval"):
        status, output = cli(command, "run")
        assert status == 2 and "env_set" in output and "--trust" in output


@pytest.mark.parametrize(
    "line",
    [
        "jax.config.update('jax_enable_x64', True)",
        "from jax import config; config.update('jax_default_prng_impl', 'rbg')",
        "os.environ['JAX_ENABLE_X64'] = '1'",
    ],
)
def test_a_model_that_sets_a_pinned_option_is_refused_with_its_line(line, cli):
    write_file("model.py", MODEL.format(module_code=line, expression=1))
    before = jax.config.values, dict(os.environ)
    for _ in range(2):
        status, output = cli(OWN_MODEL, "env.path=model.py:Paid")
        assert status == 2 and "model.py, line 4" in output and line in output
    assert (jax.config.values, dict(os.environ)) == before and not Path("outputs").exists()


def test_options_that_a_saved_run_or_a_harmless_line_sets_reach_no_other_code():
    write_environment("1", "import jax; jax.config.update('jax_debug_nans', True)")
    before = jax.config.values
    create_run("run")
    with open("run/inputs/env.path/model.py", "a") as file:
        file.write("jax.config.update('jax_enable_x64', True)\n")
    assert get_wage("run", trust=True) == 1 and jax.config.values == before


def test_no_variable_of_jax_changes_a_program_or_its_cache_entry():
    code = (
        "import jax; from pgrun.xla.devices import call\n"
        "f = lambda seed: jax.nn.softmax(jax.random.gumbel(jax.random.key(seed), (99,)) * 1.1)\n"
        "print(call(f, 1).tobytes().hex())"
    )
    variables = {
        name.upper(): str(not value)
        for name, value in PINNED_OPTIONS.items()
        if type(value) is bool
    }
    variables |= {"JAX_DEFAULT_PRNG_IMPL": "rbg", "JAX_RANDOM_SEED_OFFSET": "5"}
    variables |= {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1", "JAX_OPTIMIZATION_LEVEL": "O0"}
    outputs = [
        subprocess.check_output(
            [sys.executable, "-c", code],
            env=os.environ | {"PGRUN_CACHE": cache, "XLA_FLAGS": ""} | changes,
        )
        for cache, changes in (("first", variables), ("second", {}))
    ]
    assert outputs[0] == outputs[1] and np.frombuffer(bytes.fromhex(outputs[0].decode()), "f").any()
    assert os.listdir("first/compiled") == os.listdir("second/compiled")
