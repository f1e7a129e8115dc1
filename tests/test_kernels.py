"""Each shortcut taken for speed gives what the plain computation does."""

import functools
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support import ALGORITHMS, TESTS, TINY, first_batch, flat, plan, spawn, summary, trained

import pgrun
from pgrun.core.imports import import_deferring
from pgrun.kernels import blocks
from pgrun.kernels.blocks import mean_by_blocks
from pgrun.kernels.choice import using
from pgrun.kernels.layers import matmul, silu, tanh
from pgrun.kernels.padding import at_each_step, fold_over_steps, fold_over_time
from pgrun.policies.networks import Network
from pgrun.policies.torsos import MLP
from pgrun.xla import clients, devices, executables, machine

STEPS, EPISODES = 130, 9


@functools.partial(jax.jit, static_argnums=0)
def summed(method, values, weight):
    add = lambda total, x, w: total + jnp.stack([(x * w).sum(), w.sum()])
    return method(add, jnp.zeros(2), values, weight)


@jax.jit
def doubled(values, valid):
    return at_each_step(lambda x: 2 * x, values, valid)


@pytest.mark.parametrize("method", [fold_over_steps, fold_over_time])
@given(lengths=arrays(int, EPISODES, elements=st.integers(0, STEPS)), seed=st.integers(0, 99))
def test_sums_that_skip_the_padding_miss_no_step(method, lengths, seed):
    values, weight = np.random.default_rng(seed).integers(-3, 4, (2, STEPS, EPISODES)) / 1
    weight *= np.arange(STEPS)[:, None] < lengths
    assert summed(method, values, weight).tolist() == [(values * weight).sum(), weight.sum()]


@given(lengths=arrays(int, EPISODES, elements=st.integers(0, STEPS)))
def test_a_function_of_each_step_reaches_all_but_the_padding(lengths):
    values = np.arange(1.0, 1 + STEPS * EPISODES).reshape(STEPS, EPISODES)
    valid = np.arange(STEPS)[:, None] < lengths
    np.testing.assert_array_equal(doubled(values, valid), 2 * values * valid)


@pytest.mark.parametrize(("count", "together"), [(8192, 2), (6000, 3), (4099, 1), (64, 2)])
def test_a_mean_by_blocks_is_the_mean_and_splits_no_group(count, together):
    def mean_spread(rows):
        return rows.reshape(-1, together).var(1).mean() + rows.mean()

    rows = np.random.default_rng(0).normal(size=count)
    assert mean_by_blocks(mean_spread, jnp.array(rows), together) == pytest.approx(
        mean_spread(rows), abs=1e-5
    )


def test_trpo_takes_the_same_step_in_blocks(monkeypatch):
    program = plan("algo=trpo env=cartpole algo.num_envs=8 algo.rollout_steps=32").program
    learner, batch = first_batch(program)

    def step(rows_in_a_block):
        monkeypatch.setattr(blocks, "_CACHED_ROWS", rows_in_a_block)
        update = lambda *x: program.algorithm.update(program.env, *x, jax.random.key(0))
        return flat(jax.jit(update)(learner, batch)[0].policy.params) - flat(learner.policy.params)

    whole, in_blocks = step(256), step(64)
    assert 0 < np.linalg.norm(in_blocks - whole) < 0.01 * np.linalg.norm(whole)


@pytest.mark.parametrize(("outputs", "rows"), [(1, 40), (3, 40), (6, 40), (3, 1)])
def test_the_networks_own_derivatives_are_the_usual_ones(outputs, rows):
    network = Network(MLP((8,)), {"y": outputs}, scale=1.0)
    x = np.random.default_rng(0).normal(size=(rows, 3)).astype(np.float32)

    def plain(params, x):
        first, last = params["hidden_0"], params["y"]
        hidden = jnp.tanh(x @ first["kernel"] + first["bias"][None])
        return hidden @ last["kernel"] + last["bias"][None]

    @functools.partial(jax.jit, static_argnums=0)
    def derivatives(apply):
        params = network.init(jax.random.key(0), x)
        first = jax.grad(lambda p: (apply(p, x) ** 3).mean())
        second = jax.grad(lambda p: sum((g**2).sum() for g in jax.tree.leaves(first(p))))
        return first(params), second(params)

    ours = derivatives(lambda params, x: network(params, (), x)[1]["y"])
    np.testing.assert_allclose(flat(ours), flat(derivatives(plain)), rtol=1e-3, atol=1e-5)


def test_tanh_is_within_a_few_roundings_and_keeps_a_nan():
    x = np.float32([*np.linspace(-12, 12, 20001), *np.geomspace(1e-30, 1, 100), np.inf, np.nan])
    value, slope = jax.jit(jax.vmap(jax.value_and_grad(tanh)))(x)
    np.testing.assert_allclose(value, np.tanh(x.astype(float)), rtol=5e-7)
    np.testing.assert_allclose(slope, np.cosh(x.astype(float)) ** -2, atol=1e-6)


def test_silu_is_x_times_its_sigmoid():
    x = np.linspace(-30, 30, 6001)
    np.testing.assert_allclose(jax.jit(silu)(x), x / (1 + np.exp(-x)), rtol=1e-6, atol=1e-5)


def test_a_rollout_in_halves_is_whole():
    sizes = "algo.num_envs=128 algo.rollout_steps=64"
    learner, batch = first_batch(plan(f"env=cartpole hparams=cleanrl {sizes}").program)
    assert len(np.unique(batch.obs[0, :, 0])) == 128 and batch.terminated.any(0).sum() > 100
    assert not np.array_equal(batch.draw[0, :64], batch.draw[0, 64:])
    going_on = ~batch.ended[:-1]
    np.testing.assert_array_equal(batch.next_obs[:-1][going_on], batch.obs[1:][going_on])
    np.testing.assert_array_equal(learner.cursor.clock, (batch.clock[-1] + 1) * ~batch.ended[-1])


@pytest.mark.parametrize("width", [3, 64, 256])
def test_products_are_right_under_the_tuned_compiler_options(width):
    left, right = np.random.default_rng(0).normal(size=(2, width, width))
    np.testing.assert_allclose(devices.call(matmul, left, right), left @ right, atol=1e-4)


def weights_after(overrides, kernels):
    program = plan(f"{overrides} hparams=general policy.width=8 total_iterations=2").program
    with using(kernels):
        return flat(trained(program).policy.params)


@pytest.mark.parametrize(
    "overrides",
    [f"algo={algo} env=lqr env.gamma=0.5" for algo in ALGORITHMS]
    + [
        "algo=a2c env=cartpole algo.num_envs=128 algo.rollout_steps=64 algo.group_size=2",
        "algo=a2c env=gymnasium env.id=CartPole-v1",
    ],
)
def test_plain_kernels_agree_with_tuned_ones(overrides):
    tuned, plain = (weights_after(overrides, kernels) for kernels in ("tuned", "plain"))
    np.testing.assert_allclose(plain, tuned, atol=1e-4)


def test_plain_kernels_learn_when_jaxs_private_names_are_gone():
    code = (
        "import sys, pgrun.cli.main as m\n"
        "for name in ('serialize_executable', 'buffer_callback'):\n"
        "    sys.modules['jax.experimental.' + name] = None\n"
        "assert m.main(['env=cartpole']) == 1\n"
        "assert m.main(['env=cartpole', 'kernels=plain', 'hydra.run.dir=run']) == 0\n"
        "assert m.main(['eval', 'run']) == 0\n"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0 and "Use kernels=plain" in result.stderr, result.stderr
    assert summary("run")["return_greedy"] >= 475


def test_a_deferred_module_is_imported_when_first_used(monkeypatch):
    Path("slow_part.py").write_text("answer = 6 * 7")
    Path("hasty_library.py").write_text("import slow_part\nask = lambda: slow_part.answer")
    monkeypatch.syspath_prepend(Path.cwd())
    library = import_deferring("hasty_library", "slow_part")
    assert "slow_part" not in sys.modules
    assert library.ask() == 42


def forget_programs(monkeypatch):
    """As the command would start."""
    monkeypatch.setattr(machine, "own_process", True)
    monkeypatch.setattr(clients, "_serialised", {})
    monkeypatch.setattr(devices, "_thread", devices._ThreadState())


def test_a_cached_run_is_not_traced_again_until_the_source_changes(monkeypatch):
    forget_programs(monkeypatch)
    expected = pgrun.train(*TINY.split()).summary["params_sha256"]
    traced, lower = [], devices._Call.lowered
    monkeypatch.setattr(devices._Call, "lowered", lambda *x: traced.append(x[0]) or lower(*x))
    for source, retraced in ((executables._SOURCE, False), ("edited", True)):
        forget_programs(monkeypatch)
        monkeypatch.setattr(executables, "_SOURCE", source)
        assert pgrun.train(*TINY.split()).summary["params_sha256"] == expected
        assert bool(traced) == retraced


def test_a_program_that_patches_pgrun_gets_its_patch(monkeypatch):
    forget_programs(monkeypatch)
    plain = pgrun.train(*TINY.split()).summary["params_sha256"]
    forget_programs(monkeypatch)
    monkeypatch.setattr(machine, "own_process", False)
    monkeypatch.setattr("pgrun.algorithms.reinforce.reward_to_go", lambda reward, _: reward)
    assert pgrun.train(*TINY.split()).summary["params_sha256"] != plain


def test_a_change_in_what_a_users_model_imports_is_never_served_from_the_cache(monkeypatch):
    Path("model.py").write_text(
        f"import runpy, sys\nTarget = runpy.run_path({str(TESTS / 'envs/probes.py')!r})['Target']\n"
        "class Paid(Target):\n"
        "    def step(self, key, state, action):\n"
        "        return state, sys.wage, True\n"
    )
    run = "algo=reinforce env=custom env.path=model.py:Paid policy=linear total_iterations=1"
    for wage in (1.0, 2.0):
        forget_programs(monkeypatch)
        monkeypatch.setattr(sys, "wage", wage, raising=False)
        assert pgrun.train(*run.split(), "report=false").summary["return_greedy"] == wage


def test_runs_that_fill_one_cache_at_once_agree_and_leave_it_whole():
    def run(name, more=""):
        return spawn(f"{TINY} {more} hydra.run.dir={name}", PGRUN_CACHE="cache")

    assert [process.wait() for process in (run("a"), run("b"))] == [0, 0]
    assert summary("a")["params_sha256"] == summary("b")["params_sha256"]
    entries = sorted(Path("cache/compiled").iterdir())
    assert run("c", "seed=5 algo.lr=0.1 env.initial_right=0.2 total_iterations=7").wait() == 0
    assert entries == sorted(Path("cache/compiled").iterdir()) != []
