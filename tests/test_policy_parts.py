"""Dictionary observations, and training with no folder."""

import jax.numpy as jnp
import numpy as np
from support import flat, plan, probe, train, trained


def test_a_dictionary_observation_names_its_entries_and_reaches_the_aids_whole():
    run = train(f"{probe('Named')} algo=reinforce policy=linear algo.lr=0.05 total_iterations=300")
    assert run.task.observation_names == ("goals_0", "goals_1", "which")
    actions = run.act({"goals": [0.3, -0.4], "which": np.array([0, 1])})
    np.testing.assert_allclose(actions[:, 0], [0.3, -0.4], atol=0.1)


def test_training_in_memory_equals_the_command_and_takes_a_warm_start():
    overrides = f"algo=a2c {probe('Target')} policy=linear total_iterations=20"
    program = plan(overrides).program
    first = trained(program)
    np.testing.assert_array_equal(flat(first.policy.params), flat(train(overrides).actor.params))
    second = trained(program, warm_start=first)
    misses = [abs(learner.policy.act(jnp.ones(1))[0] - 0.5) for learner in (first, second)]
    assert misses[1] < misses[0] and second.policy.scales.normalizer.count == 2 * 20 * 256
