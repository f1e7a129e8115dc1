"""One message, the right exit status, and nothing lost."""

import contextlib
import itertools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.interpreters.partial_eval import dce_jaxpr
from support import ALGORITHMS, TINY, composer, has_checkpoint, plan, probe, summary

import pgrun
from pgrun.core.errors import BadInput
from pgrun.envs.check import check_environment
from pgrun.learning.budget import Count
from pgrun.learning.loop import advance, iterate, start
from pgrun.runs.drafts import check_draft
from pgrun.storage import arrays
from pgrun.storage.config import leaves
from pgrun.xla.devices import as_arrays, call, shape_key

BUILT_IN = sorted(set(composer.options("env")) - {"custom", "gymnax", "gymnasium"})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("algo=PPO", "Did you mean ppo?"),
        ("env=cart_pole", "Did you mean cartpole?"),
        ("algo.learning_rate=1", "Did you mean algo.lr?"),
        ("lr=1", "Did you mean algo.lr?"),
        ("+algo.typo=1", "Unknown key algo.typo"),
        ("algo=reinforce algo.clip=0.1", "Unknown key algo.clip for algo=reinforce"),
        ("algo=trpo hparams=cleanrl", "algo.clip"),
        ("seed=1,2", "add -m"),
        ("algo=ppo,trpo", "add -m"),
        ("slove", "Did you mean solve?"),
        ("--nonsense", "unrecognized arguments"),
        ("algo=ppo --seed 3", "as in seed=3"),
        ("hydra.run.dirr=x", "Unknown key hydra.run.dirr"),
        ("hydra/launcher=basic", "it needs -m"),
        ("hydra.launcher.workers=2", "it needs -m"),
        ("hydra.job.chdir=true", "hydra.job.chdir would have no effect"),
        ("-m +hydra.callbacks.mine._target_=a.B", "hydra.callbacks would have no effect"),
        ("~algo.lr", "cannot be deleted"),
        ("algo.optimizer=Adam", "Did you mean adam?"),
        ("env.beta=1", "env.beta=1 is not valid: it must be a number, above 0 and below 1"),
        ("env.beta=nan", "env.beta=nan"),
        ("env.income=3", "env.income is a group of keys"),
        ("algo.num_envs=-4", "at least 1"),
        ("total_steps=1.5", "a whole number"),
        ("total_steps=10 total_iterations=10", "Give one of"),
        ("algo.minibatches=7", "does not divide the batch"),
        ("algo.num_envs=7", "multiple of algo.group_size"),
        ("env.a_min=-10", "natural limit of -8.997"),
        ("env.a_max=-1", "env.a_max"),
        ("env.rate.max=0.01", "env.rate.mean"),
        ("env.income.states=101", "at most 100"),
        ("env.income.file=absent.csv", "absent.csv does not exist"),
        ("algo.num_envs=1e6 algo.rollout_steps=1e4", "the limit is 16 GB"),
        ("-m seed=range(1000000)", "100,000 jobs"),
        ("-m env.beta=0.9,1.1", "In the job env.beta=1.1"),
        ("-m algo.lr=interval(0,1)", "hydra/sweeper=search"),
        ("-m hydra.launcher.workers=0", "a whole number above 0"),
        ("env=gymnax", "needs env.id"),
        ("env=gymnax env.id=breakout-minatar", "Did you mean Breakout-MinAtar?"),
        ("env=cartpole env.gravty=1", "Did you mean gravity?"),
        ("env=gymnasium env.id=Nope-v0", "Nope"),
        ("env=gymnasium env.id=CartPole-v1 env.typo=1", "typo"),
        ("env=lqr env.A=[[1,2]]", "env.A must have 1 rows of 1 numbers"),
        ("env=lqr env.A=2 env.B=0", "No control"),
        ("algo=pathwise env=cartpole", "differentiable simulator"),
        ("algo=bc env=cartpole", "no exact solution"),
        ("solve env=cartpole", "no exact solution"),
        ("gradients -m env=corridor,lqr", "gradients does not sweep"),
        ("gradients env=corridor hydra/launcher=basic", "it needs -m"),
        ("gradients env=cartpole", "no exact gradient"),
        ("algo=finite_difference env=cartpole algo.num_envs=5", "too few perturbations"),
        ("algo=reinforce env=lqr algo.horizon=20", "Use 135 or more"),
        ("algo=reinforce env=corridor algo.num_envs=1", "2 or more"),
        ("env=cartpole policy.features=state_action", "action_features"),
        ("policy=linear policy.width=8", "policy.width would have no effect"),
        ("env=cartpole policy.noise=1", "the actions are discrete"),
        ("algo.entropy_coef=0.1", "follows a schedule"),
        ("env.rate.sigma=0 env.rate.rho=0.5", "env.rate.sigma is 0"),
        ("solve total_steps=5", "nothing is learned"),
        ("search.fresh_seeds=3", "search.fresh_seeds would have no effect"),
        ("resume nowhere", "does not exist"),
        ("compare .", "holds no runs"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_no_folder(cli, arguments, message):
    status, output = cli(arguments)
    assert status == 2 and message in output
    assert output.count("\n") == 1 and not any(Path().iterdir())


@pytest.mark.parametrize(
    "arguments", ["--help", "list", "algo.lrr=1", "-m algo=ppo,PPO", "--cfg job"]
)
def test_quick_answers_do_not_import_jax(arguments):
    code = (
        f"import sys, pgrun.cli.main as m; m.main({arguments.split()}); "
        "sys.exit('jax' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


def traced(program):
    return jax.make_jaxpr(lambda p: advance(p, start(p), 1))(as_arrays(program))


@pytest.mark.parametrize("env", BUILT_IN)
def test_every_pairing_is_planned_or_refused_with_the_reason(env):
    """Each algorithm is also traced on one environment; a benchmark trains all the pairings."""
    for algo, policy in itertools.product(ALGORITHMS, ["mlp", "linear"]):
        try:
            program = plan(f"algo={algo} env={env} policy={policy}").program
        except BadInput as error:
            assert re.search(
                {"bc": "no exact solution", "pathwise": "differentiable"}[algo], str(error)
            )
            continue
        assert program.policy.name == policy
        if (ALGORITHMS.index(algo) + (policy == "mlp")) % len(BUILT_IN) == BUILT_IN.index(env):
            assert traced(program).eqns


VALUES = [
    "-1",
    "0",
    "1",
    "2",
    "0.5",
    "1e9",
    "1e400",
    "nan",
    "null",
    "true",
    "text",
    "[1]",
    "{a:1}",
    "''",
    "${seed}",
    "${nope}",
]


@settings(max_examples=120)
@given(
    st.sampled_from(ALGORITHMS),
    st.sampled_from(["savings", "lqr", "corridor", "cartpole"]),
    st.data(),
)
def test_any_config_is_taken_as_typed_or_refused(algo, env, data):
    base = f"algo={algo} env={env}"
    keys = [key for key, _ in leaves(composer.job(base.split()).config) if key != "hparams"]
    key, value = data.draw(st.sampled_from(keys)), data.draw(st.sampled_from(VALUES))
    with pytest.raises(BadInput):
        plan(f"{base} +{key}x={value}")
    with contextlib.suppress(BadInput):
        saved, typed = (
            dict(leaves(plan(f"{base} {key}={value}").config))[key],
            yaml.safe_load(value),
        )
        assert saved in (typed, value, [value]) or value in ("null", "1e9", "${seed}")


def reaches_the_weights(program):
    """The names of the program's numbers that a trained policy's parameters depend on."""

    def two_iterations(program):
        step = lambda state, _: (iterate(program, state)[0], None)
        learner = jax.lax.scan(step, start(program), length=2)[0].learner
        return learner.policy.params

    program = as_arrays(program)
    jaxpr = jax.make_jaxpr(two_iterations)(program).jaxpr
    used = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[1]
    return {name for name, needed in zip(arrays.named(program), used, strict=True) if needed}


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_each_number_of_a_method_reaches_the_weights_or_is_refused(algo):
    switched_on = {
        "ppo": "algo.target_kl=0.1",
        "a2c": "algo.n_step=3",
        "reinforce": "algo.baseline=critic",
    }
    made = plan(
        f"algo={algo} hparams=general algo.max_grad_norm=1 algo.schedule=robbins_monro "
        f"{switched_on.get(algo, '')}"
    )
    numbers = {
        name
        for name in arrays.named(made.program)
        if name.startswith("algorithm.") and "demonstrations" not in name
    }
    unused = {
        name.replace("algorithm.", "algo.") for name in numbers - reaches_the_weights(made.program)
    }
    assert unused <= set(made.idle)


@pytest.mark.parametrize(
    ("base", "changes"),
    [
        (
            "algo=ppo env=savings policy.width=4 algo.num_envs=4 "
            "algo.rollout_steps=4 algo.optimizer=adam algo.probe=false",
            "algo.optimizer=sgd algo.schedule=linear algo.epochs=2 "
            "algo.minibatches=2 algo.group_size=4 "
            "algo.noise_steps=2 algo.wide_starts=false algo.discount_states=true "
            "algo.normalize_advantages=false algo.critic_lambda=null "
            "algo.normalize_rewards=true algo.critic.aids=false "
            "algo.critic.name=linear algo.critic.activation=relu "
            "policy.normalize=true policy.task_inputs=false policy.action_map=false "
            "policy.bias=false policy.features=rbf",
        ),
        ("algo=ppo env=savings", "algo.strata=2 algo.probe=false"),
        ("algo=trpo env=lqr", "algo.fisher_stride=2"),
        ("algo=off_policy env=lqr", "algo.replay=2 algo.self_normalize=false"),
        ("algo=pathwise env=lqr", "algo.discount_states=true algo.rollout_steps=3"),
    ],
    ids=["ppo", "probes", "trpo", "off_policy", "pathwise"],
)
def test_each_switch_changes_the_computation(base, changes):
    before = str(traced(plan(base).program))
    assert [x for x in changes.split() if str(traced(plan(f"{base} {x}").program)) == before] == []


def test_a_typed_value_beats_the_preset_the_experiment_and_a_users_own(cli):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/small.yaml").write_text(
        "# @package _global_\nalgo: {lr: 0.5, epochs: 7}\npolicy: {name: linear}\n"
    )
    config = yaml.safe_load(
        cli("--config-dir mine experiment=small algo.lr=0.25 policy=mlp --cfg job")[1]
    )
    assert (config["algo"]["lr"], config["algo"]["epochs"], config["policy"]["name"]) == (
        0.25,
        7,
        "mlp",
    )
    assert config["algo"]["group_size"] == 2


def test_a_minibatch_of_one_still_learns():
    sizes = (
        "algo.num_envs=1 algo.rollout_steps=1 algo.minibatches=1 algo.epochs=1 algo.entropy_coef=0"
    )
    run = pgrun.train(
        *f"{probe('Target')} policy=linear {sizes} total_iterations=1 report=false".split()
    )
    assert abs(run.act([1.0])[0]) > 1e-4


def test_the_budget_is_never_overrun_and_the_rate_never_negative():
    sizes = "algo=a2c env=cartpole hparams=general policy.width=8 algo.lr=0.01 report=false"
    run = pgrun.train(*sizes.split(), "total_steps=2.7e3")
    assert run.summary["env_steps"] == run.metrics["env_steps"][-1] == 10 * 16 * 16
    np.testing.assert_allclose(run.metrics["lr"][1:], 0.01 * (1 - np.arange(10) * 256 / 2700), 1e-5)


def test_the_step_counter_passes_2_to_the_31():
    program = plan(
        f"algo=a2c env=cartpole hparams=general policy.width=8 total_steps={2**31 + 600}"
    ).program
    near = as_arrays(Count.of(2**31 - 100))
    state = call(advance, program, call(start, program).replace(steps=near, spent=near), 5).state
    assert state.done and int(state.steps) == 2**31 - 100 + 2 * 256


def test_memory_does_not_grow_with_the_budget():
    short, long = (plan(f"{TINY} total_iterations={n} log_rows={n}").program for n in (10, 10**6))
    assert shape_key(as_arrays(short)) == shape_key(as_arrays(long))
    assert sum(out.size for out in traced(long).out_avals) < 10_000


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (f"{TINY} algo.lr=1e30", "at iteration 1: a weight"),
        (
            f"algo=a2c {probe('Poisoned')} policy=linear report=false",
            "at iteration 3: reward was not finite",
        ),
    ],
    ids=["huge_lr", "nan_reward"],
)
def test_divergence_stops_the_run_and_keeps_a_good_checkpoint(cli, overrides, cause):
    status, output = cli(overrides, "hydra.run.dir=run")
    assert status == 1 and cause in output and summary("run")["status"] == "diverged"
    saved, _ = arrays.load(max(Path("run/checkpoints").iterdir()))
    assert all(np.isfinite(array).all() for array in saved.values())


def test_a_full_disk_damages_nothing(cli, monkeypatch):
    write, written = Path.write_bytes, itertools.count()

    def filling_up(path, content):
        if path.parent.name == "checkpoints" and next(written) >= 2:
            write(path, content[:10])
            raise OSError(28, "No space left on device", str(path))
        return write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", filling_up)
        status, output = cli(TINY, "checkpoint_seconds=0 hydra.run.dir=run")
    assert status == 1 and "No space left on device" in output and has_checkpoint("run")
    status, output = cli("resume run")
    assert status == 0 and "damaged" not in output
    assert "Identical" in cli("reproduce run")[1]


def test_a_folder_that_cannot_be_made_is_named(cli):
    Path("file").touch()
    status, output = cli(TINY, "hydra.run.dir=file/run")
    assert status == 1 and "Not a directory: file/run" in output


def test_a_run_is_never_overwritten(cli):
    cli(TINY, "hydra.run.dir=run")
    before = Path("run/summary.json").read_text()
    for arguments in (
        f"{TINY} seed=1 hydra.run.dir=run",
        f"-m {TINY} hydra.sweep.dir=run",
        "compare run --out run",
    ):
        status, output = cli(arguments)
        assert status == 2 and "never overwrites" in output
    assert Path("run/summary.json").read_text() == before
    assert len({pgrun.train(*TINY.split()).path for _ in range(3)}) == 3


@pytest.mark.parametrize(
    "flags",
    ["--config-dir run", "--config-path run", "--config-dir run/.hydra --config-name config"],
)
def test_hydras_flags_on_a_saved_run_point_to_reproduce(cli, flags):
    cli(TINY, "hydra.run.dir=run")
    status, output = cli(flags)
    assert status == 2 and "pgrun reproduce run" in output


def test_a_newer_format_is_refused(cli):
    cli(TINY, "hydra.run.dir=run")
    Path("run/summary.json").write_text(json.dumps(summary("run") | {"format_version": 99}))
    for command in ("resume", "reproduce", "eval", "compare", "report"):
        status, output = cli(command, "run")
        assert status == 2 and "has format 99" in output


def test_a_variable_set_through_hydra_reaches_the_run_and_no_further():
    Path("model.py").write_text(
        "import os, pgrun, jax.numpy as jnp\n"
        "class Paid(pgrun.Task):\n"
        "    action_space, time_limit = pgrun.Discrete(n=2), 1\n"
        "    def reset(self, key): return jnp.ones(1)\n"
        "    def step(self, key, state, action): return state, float(os.environ['WAGE']), True\n"
    )
    run = "algo=reinforce env=custom env.path=model.py:Paid policy=linear total_iterations=1"
    result = pgrun.train(*run.split(), "report=false", "+hydra.job.env_set.WAGE=3").summary
    assert result["return_greedy"] == 3 and "WAGE" not in os.environ


@pytest.mark.parametrize("env", ["savings", "growth", "corridor", "lqr"])
def test_a_built_in_model_passes_the_checks_for_a_users_own(env):
    task = plan(f"algo=ppo env={env}").task
    assert check_draft(task, check_environment(task, call)) is None
