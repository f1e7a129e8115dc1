"""The default for a user's own model: mirrored shocks, probes and fitted scales."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from solutions import solution
from support import TESTS, first_batch, plan, summary
from test_reproducibility import outcome, stop_after

import pgrun
from pgrun.cli.gallery import sources
from pgrun.envs.mirror import mirrored
from pgrun.envs.spaces import Bounds
from pgrun.policies.fitted import FittedActions
from pgrun.runs.plan import refuse_idle_keys

GALLERY = Path(pgrun.__file__).with_name("gallery")
TRACKER = f"env=custom env.path={TESTS}/envs/drafts.py:Tracker"
STATES = np.c_[np.linspace(-1.5, 1.5, 7), np.zeros(7), np.full(7, 3.7)]


def gallery(name):
    return f"env=custom env.path={GALLERY / name}.py:{name.title().replace('_', '')}"


@pytest.mark.parametrize("strata", [2, 8])
def test_mirrored_keys_draw_opposites_and_fill_each_stratum_through_splits(strata):
    def draws(key):
        first, second = jax.random.split(jax.random.fold_in(key, 3))
        return jax.random.uniform(first, (99,)), jax.random.normal(second, (99,))

    key = jax.random.key(0)
    u, z = jax.vmap(draws)(mirrored(key[None], strata))
    np.testing.assert_array_equal((u[0], z[0]), draws(key))
    np.testing.assert_allclose((u[1::2], z[1::2]), (1 - u[::2], -z[::2]), atol=1e-3)
    assert (np.arange(strata) == np.sort(np.floor(u * strata), 0).T).all()


@pytest.mark.parametrize("key", ["policy=linear", "algo.group_size=1", "algo.probe=false"])
def test_savings_that_cannot_probe_takes_the_preset_for_that(key):
    refuse_idle_keys([planned := plan(f"algo=ppo env=savings {key}")])
    config = planned.config
    assert not config["algo"]["probe"] and config["policy"]["final_noise"] == 0.002


def test_a_model_with_poisson_shocks_probes_without_twins():
    algorithm = plan(TRACKER.replace("Tracker", "Arrivals")).program.algorithm
    assert algorithm.probe and algorithm.strata == 1


def test_a_pair_moves_one_entry_once_and_its_twin_has_the_opposite_luck():
    program = plan(f"{gallery('life_cycle')} algo.num_envs=16").program
    _, batch = first_batch(program)
    noise = (batch.draw - batch.behaviour.mean) / np.exp(batch.behaviour.log_std)
    moves = noise[0].reshape(4, 4, 2)
    np.testing.assert_allclose(np.sort(np.abs(moves)), np.tile([0, 1], (4, 4, 1)), atol=1e-5)
    np.testing.assert_allclose(moves, moves[:, :1] * np.array([1, -1, 1, -1])[:, None], atol=1e-5)
    assert (np.abs(moves[:, 0]) > 0.5).sum(0).tolist() == [2, 2]
    np.testing.assert_allclose(noise[1:, ::2], noise[1:, 1::2], atol=1e-4)
    assert len(program.fitted.inputs.levels) == 40, "the ages are one-hot, and cash is not"

    _, batch = first_batch(plan(f"{TRACKER} algo.num_envs=16").program)
    shocks = (batch.next_obs - 0.6 * batch.obs)[..., :2].reshape(8, 4, 4, 2)
    np.testing.assert_allclose(
        shocks, shocks[:, :, :1] * np.array([1, 1, -1, -1])[:, None], atol=1e-3
    )


@given(
    st.floats(-0.9, 0.9),
    st.sampled_from([(-3.0, 5.0), (2.0, np.inf), (-np.inf, 2.0), (-np.inf, np.inf)]),
    st.floats(0.001, 0.06),
)
def test_the_fitted_action_map_inverts_and_reaches_both_corners(draw, ends, margin):
    bounds = Bounds(*jnp.array(ends)[:, None])
    actions = FittedActions(
        centre=jnp.array([0.2]), spread=jnp.array([3.0]), margins=jnp.full((2, 1), margin)
    )
    action = actions.to_action(jnp.array([draw]), bounds)
    assert actions.from_action(action, bounds)[0] == pytest.approx(draw, abs=1e-4)
    for end in filter(np.isfinite, ends):
        at_end = actions.from_action(jnp.array([end]), bounds)
        assert abs(at_end[0]) < 5 and actions.to_action(at_end, bounds)[0] == pytest.approx(
            end, abs=1e-4
        )


def test_the_pilot_starts_away_from_ruin_and_at_the_actions_own_size():
    def first_action(name):
        program = plan(gallery(name)).program
        bounds = program.env.bounds_at(jnp.ones(program.env.observation_size))
        return program.fitted.actions.to_action(jnp.zeros(1), bounds)[0]

    assert 0.05 < first_action("firm") < 0.15, "about the depreciation rate, not the middle"
    assert 200 < first_action("reservoir") < 450, "about the mean inflow"


@pytest.mark.usefixtures("optimised")
@pytest.mark.long
def test_an_unstable_model_is_scaled_by_its_first_steps_and_does_not_run_away():
    assert np.isinf(plan(gallery("firm")).program.fitted.runaway)
    assert plan(gallery("stabiliser")).program.fitted.inputs.scale.spread.max() < 10
    run = pgrun.train(*f"{gallery('stabiliser')} total_steps=2e6 audit=false report=false".split())
    idle, learned = (
        solution("stabiliser").visits(act) for act in (lambda x: 0 * x[:, :2], run.act)
    )
    assert np.abs(learned).mean() < 10 and np.abs(idle).mean() > 1000


@pytest.mark.parametrize(("reward_unit", "obs_unit"), [(1e-9, 1e9), (1e9, 1e-9)])
@pytest.mark.usefixtures("optimised")
def test_the_default_is_precise_in_any_units(reward_unit, obs_unit):
    units = f"env.reward_unit={reward_unit} env.obs_unit={obs_unit}"
    run = pgrun.train(*f"{TRACKER} {units} total_steps=3e6 audit=false report=false".split())
    np.testing.assert_allclose(run.act(obs_unit * STATES)[:, 0], STATES[:, 0], atol=0.03)


def test_the_default_resumes_and_reproduces_to_the_same_bits_and_audit(cli, monkeypatch):
    run = f"{TRACKER} total_iterations=40 report=false"
    assert cli(run, "hydra.run.dir=whole")[0] == 0
    stop_after(4, monkeypatch)
    assert cli(run, "hydra.run.dir=broken")[0] == 130
    status, output = cli("resume broken --trust")
    assert status == 0 and "Audit: The policy is probably" in output
    assert outcome("broken") == outcome("whole")
    assert summary("broken")["audit_error"] == summary("whole")["audit_error"]
    assert cli("eval whole --trust hydra.run.dir=scored")[0] == 0
    scored = json.loads(Path("scored/eval.json").read_text())
    assert scored["return_greedy_discounted"] == summary("whole")["return_greedy_discounted"]
    assert cli(run, "init=whole --trust audit=false")[0] == 0


@pytest.mark.usefixtures("optimised")
@pytest.mark.long
def test_discrete_choices_are_learned_by_probes():
    run = pgrun.train(*f"{gallery('engine')} total_steps=2e6 audit=false report=false".split())
    assert solution("engine").score(run.act)["loss"] < 0.002


def test_the_gallery_is_listed_and_copied_but_never_over_a_file(cli):
    assert len(sources()) >= 8 and all(name in cli("list")[1] for name in sources())
    status, output = cli("copy firm")
    assert status == 0 and "env.path=firm.py:Firm" in output
    assert Path("firm.py").read_text() == (GALLERY / "firm.py").read_text()
    assert "never overwrites" in cli("copy household firm.py")[1]
    assert "Did you mean household?" in cli("copy houshold")[1]
