"""The audit, on policies whose distance from the best action is known."""

import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
from support import TESTS, plan, summary

import pgrun
from pgrun.audit.auditor import audit
from pgrun.audit.verdict import verdict
from pgrun.policies.actor import Actor
from pgrun.policies.distributions import Softmax
from pgrun.tasks.lqr import Gain


def audited(task, actor):
    return verdict(task, audit(task, actor, 0, 10**6), {})


@pytest.mark.parametrize("gain", [-0.603732, -0.6, -0.57, -0.3])
def test_the_distance_is_one_step_of_policy_iteration(gain):
    said = audited(plan("algo=exact env=lqr env.noise=0.5").task, Gain(gain=[[gain]]))
    cost = (1 + gain**2) / (1 - 0.95 * (1 + gain) ** 2)
    best = -0.95 * cost / (1 + 0.95 * cost)
    assert said["audit_error"] == pytest.approx(abs(best / gain - 1), rel=0.25, abs=5e-4)
    assert said["audit_accurate"] == (gain <= -0.6) and ("poor" in said["audit"]) == (gain > -0.6)


class TwoHills(pgrun.Task):
    time_limit = 1
    action_space = pgrun.Box(low=[0.0, 0.0], high=[10.0, 1.0])

    def reset(self, key):
        return jnp.ones(1)

    def step(self, key, state, action):
        hills = jnp.maximum(1 - (action[0] - 1) ** 2, 2 - 0.1 * (action[0] - 8) ** 2)
        return state, hills + action[1], True


def test_a_distant_hill_is_found_and_a_corner_is_not_blamed():
    said = audited(TwoHills(), Gain(gain=[[1.0], [1.0]]))
    assert "local optimum" in said["audit"] and not said["audit_accurate"]
    assert said["audit_error_action_0"] == pytest.approx(7, abs=1.5)
    assert said["audit_error_action_1"] == 0 and 0.6 < said["audit_gain"] <= 1
    assert audited(TwoHills(), Gain(gain=[[8.0], [1.0]]))["audit_accurate"]


class Doors(pgrun.Task):
    """Door 4 pays 1 in a fifth of the states, and door 0 pays a half in all, under noise."""

    discount = 0.5
    action_space = pgrun.Discrete(n=6)

    def reset(self, key):
        return jax.random.uniform(key, (1,))

    def step(self, key, state, action):
        luck, following = jax.random.split(key)
        prize = 0.5 * (action == 0) + (action == 4) * (state[0] < 0.2)
        return self.reset(following), prize + jax.random.normal(luck), False


class FirstDoor(Actor):
    def distribution(self, obs):
        return Softmax(logits=jnp.zeros((len(obs), 6)).at[:, 0].set(1), space=Doors.action_space)


def test_the_share_of_beaten_choices_and_their_cost():
    said = audited(Doors(), FirstDoor())
    assert said["audit_error_low"] - 0.01 < 0.2 < said["audit_error_high"] + 0.01 < 0.26
    assert said["audit_gain"] == pytest.approx(0.2 * 0.5 / (1 - 0.5), abs=3 * said["audit_gain_se"])


def test_the_command_audits_a_saved_run_and_its_report_shows_where(cli):
    shutil.copytree(TESTS / "fixtures" / "format_1", ".", dirs_exist_ok=True)
    before = summary("trained")
    Path("trained/report.html").touch()
    status, output = cli("audit trained --steps 1e5")
    after = summary("trained")
    assert status == 0 and "That is poor" in output and after["audit_error_low"] > 0.02
    assert before.items() <= after.items()
    assert "from optimal" in Path("trained/report.html").read_text()
    assert Path("trained/plots/audit.png").exists()
    assert "pgrun resume" in cli("audit gymnasium")[1]
    assert "needs a JAX environment" in cli("env=gymnasium env.id=CartPole-v1 audit=true")[1]
