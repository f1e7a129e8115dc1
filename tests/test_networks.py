"""Images, memory, masks, the Beta head and a user's own network."""

import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from envs import senses
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal, stats
from support import ALGORITHMS, TESTS, first_batch, flat, plan, summary, train, trained

import pgrun
from pgrun.envs.images import compact, expanded, find_images
from pgrun.kernels.choice import using
from pgrun.kernels.layers import convolve
from pgrun.learning.rollout import Sampler
from pgrun.policies.distributions import Beta
from pgrun.policies.policy import Policy
from pgrun.xla.devices import call

FILE = TESTS / "envs" / "senses.py"
SMALL = "policy.width=8 algo.lr=0.02 algo.num_envs=32 audit=false"
SHORT = f"{SMALL} algo.rollout_steps=6 algo.epochs=2 algo.minibatches=2"


def model(name):
    return f"env=custom env.path={FILE}:{name}"


@pytest.mark.parametrize(
    ("shape", "dimensions"),
    [
        ((84, 84, 3), (84, 84, 3)),
        ((4, 84, 84), (84, 84, 4)),
        ((4, 96, 64, 3), (96, 64, 12)),
        ((10, 10, 10), (10, 10, 10)),
        ((12, 8, 8), (8, 8, 12)),
        ((48, 40), (48, 40, 1)),
    ],
)
def test_channels_are_found_on_either_side(shape, dimensions):
    [image] = find_images([("obs", shape, np.dtype("float32"))])
    assert image.clear and image.dimensions == dimensions


@settings(max_examples=6)
@given(st.lists(st.sampled_from([(), (3,), (4, 5), (2, 4, 4)]), min_size=1, max_size=4))
def test_the_compact_form_loses_nothing_and_spends_a_byte_on_a_pixel(shapes):
    rng, shapes = np.random.default_rng(0), [(4, 4), *shapes]
    types = [np.dtype("uint8" if len(shape) > 1 else "float32") for shape in shapes]
    parts = [(255 * rng.random((2, *s))).astype(t) for s, t in zip(shapes, types, strict=True)]
    images = find_images([("", *part) for part in zip(shapes, types, strict=True)])
    obs = np.hstack([part.reshape(2, -1) for part in parts], dtype="float32")
    small, again = jax.jit(lambda x: (y := compact(images, x), expanded(images, y)))(obs)
    assert small.nbytes == sum(part.nbytes for part in parts)
    np.testing.assert_array_equal(again, obs)


@pytest.mark.parametrize("kernels", ["tuned", "plain"])
def test_the_convolution_is_scipys(kernels):
    rng = np.random.default_rng(0)
    images, kernel = rng.random((2, 6, 7, 3), "float32"), rng.random((3, 3, 3, 1), "float32")
    with using(kernels):
        ours = convolve(images, kernel.reshape(27, 1), 3, 1)
    theirs = [signal.correlate(image, kernel[..., 0], "valid") for image in images]
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)


def test_an_image_gets_a_cnn_and_learns_alike_in_any_form():
    common = f"{model('Look')} {SHORT} total_iterations=30"
    run = train(common)
    assert run.config.policy.name == "cnn" and run.summary["return_greedy"] == 1
    assert run.act(np.stack([senses.picture(1), senses.picture(0)])).tolist() == [1, 0]
    assert first_batch(plan(common).program)[1].obs.dtype == np.uint8
    other = trained(plan(f"{common} env.first=true env.floats=true").program).policy
    np.testing.assert_allclose(flat(other.params), flat(run.actor.params), atol=0.02)


def test_gymnasium_mixes_an_image_a_vector_and_a_mask(cli):
    keys = f"env=gymnasium env.id=HostDoors-v0 {SHORT} algo.lr=0.01 total_iterations=100"
    run, env = train(keys), senses.HostDoors()
    for seed in range(20):
        obs, _ = env.reset(seed=seed)
        action, best = run.act(obs, mask=env.action_masks()), env.corner + env.switch
        assert action != env.locked and (action == best or best == env.locked)
    with pytest.raises(pgrun.BadInput, match="Pass mask="):
        run.act(obs)
    with pytest.raises(pgrun.BadInput, match="Every action is masked"):
        run.act(obs, mask=[0, 0, 0])
    status, printed = cli(f"{keys} env.jammed=true")
    assert status == 1 and "Every action is masked in the state {'a_switch'" in printed
    assert (
        "would have no effect" in cli("env=gymnasium env.id=CartPole-v1 env.action_masks=false")[1]
    )


def test_minatar_loses_nothing_as_bits():
    task = plan("env=gymnax env.id=Breakout-MinAtar").task
    state = task.reset(jax.random.key(0))
    assert task.observe(state).dtype == bool
    np.testing.assert_array_equal(task.observe(state), state[0])


def test_bits_that_are_not_normalised_stay_0_and_1():
    program = plan("env=gymnax env.id=Breakout-MinAtar policy.normalize=false").program
    obs = jnp.arange(400.0) % 2
    policy = Policy.create(jax.random.key(0), program.policy, program.env, False)
    np.testing.assert_array_equal(policy.inputs(obs), obs)


@pytest.mark.parametrize(
    "method",
    [
        "ppo algo.critic.name=shared",
        "trpo",
        "reinforce algo.baseline=optimal",
        "gpomdp",
        "off_policy",
        "pathwise",
    ],
)
def test_a_gru_learns_to_recall(method):
    sizes = SHORT if method[:3] in ("ppo", "trp") else SMALL
    run = train(f"{model('Recall')} policy=gru algo={method} {sizes} total_iterations=250")
    # With no memory, every policy averages 0.
    assert run.summary["return_greedy"] > 0.9 and "action_error" not in run.summary
    action, memory = run.step({"sign": np.array([1, -1]), "time": 0})
    for time in (1, 2, 3):
        action, memory = run.step({"sign": np.zeros(2), "time": time}, memory)
    assert action[0] > 0.8 and action[1] < -0.8
    with pytest.raises(pgrun.BadInput, match=r"run\.step"):
        run.act([0, 0])
    if method == "trpo":
        clone = f"algo=bc algo.demonstrations={run.path} {SHORT} total_iterations=150"
        assert train(f"{model('Recall')} policy=gru {clone}").summary["return_greedy"] > 0.9


def _two_rollouts(program, learner):
    """The second starts in the middle of episodes."""
    sampler, policy, key = Sampler(env=program.env, count=32), learner.policy, jax.random.key(0)
    cursor, _ = sampler.stream(policy, learner.cursor, key, 2)
    batch = sampler.stream(policy, cursor, key, 7)[1]
    forgotten = batch.replace(memory=batch.memory.at[1:].set(9.0))
    again = policy.log_prob(policy.params, (forgotten.seen_by(policy), batch.draw))
    return batch, batch.behaviour.log_prob(batch.draw), again


def _values(program, learner):
    learner, batch, _ = program.algorithm.collect(program.env, learner, jax.random.key(0))
    return batch, program.algorithm.critic.of(program.env, learner).values(batch)[1]


def test_memory_crosses_rollouts_ends_with_episodes_and_serves_the_critic_at_a_cut():
    keys = f"{SHORT} algo.rollout_steps=5 algo.normalize_rewards=false total_iterations=300"
    program = plan(f"{model('Cued')} policy=gru {keys}").program
    learner = trained(program)
    batch, played, replayed = call(_two_rollouts, program, learner)
    np.testing.assert_allclose(replayed, played, atol=1e-5)
    np.testing.assert_array_equal(batch.memory.any(-1), batch.clock > 0)
    # A reward of ±1 for ever is worth ±2.
    batch, following = call(_values, program, learner)
    cuts = batch.truncated
    np.testing.assert_allclose(following[cuts], 2 * batch.reward[cuts], atol=0.25)


@pytest.mark.parametrize("algo", sorted(set(ALGORITHMS) - {"pathwise", "a2c", "npg"}))
def test_no_method_tries_a_forbidden_action(algo):
    keys = "hparams=general audit=false policy=linear total_iterations=40 algo.lr=0.1"
    run = train(f"{model('Doors')} algo={algo} {keys}")
    assert np.isfinite(run.summary["return_sampled"])
    actions = run.act({"locked": np.arange(1, 4), "time": 0})
    assert actions.tolist() == [3, 3, 2]


@pytest.mark.usefixtures("optimised")
@pytest.mark.long
def test_probes_the_audit_and_the_report_obey_the_mask():
    keys = f"{model('MixedDoors')} total_steps=2e6 algo.num_envs=128 population=16 evaluations=1"
    run = pgrun.train(*keys.split())
    assert run.summary["audit_error_door"] == 0 and (run.path / "report.html").exists()
    assert run.act({"locked": np.arange(1, 4), "time": 0})["door"].tolist() == [3, 3, 2]


@pytest.mark.parametrize("keys", ["", "hparams=general"])
def test_a_state_with_no_action_is_named(cli, keys):
    status, printed = cli(f"{model('Doors')} env.jammed_at=10 total_iterations=3 {keys}")
    assert status and "Every action is masked in the state locked=" in printed
    assert "time=10" in printed


def test_a_forbidden_demonstration_is_refused(cli, tmp_path):
    (tmp_path / "shown.csv").write_text("locked,time,action\n1,0,3\n2,0,2\n")
    status, printed = cli(f"{model('Doors')} algo=bc algo.demonstrations=shown.csv")
    assert status == 2 and "line 3" in printed and "forbids" in printed


def test_the_beta_distribution_is_scipys():
    ours, other = (
        Beta(alpha=jnp.array([2.0]), beta=jnp.array([5.0])),
        Beta(alpha=jnp.ones(1) * 3, beta=jnp.ones(1) * 1.5),
    )
    theirs, x = stats.beta(2, 5, -1, 2), np.linspace(-1, 1, 20001)[1:-1]
    np.testing.assert_allclose(ours.log_prob(jnp.array([0.3])), theirs.logpdf(0.3), rtol=1e-4)
    np.testing.assert_allclose(ours.entropy(), theirs.entropy(), atol=1e-4)
    kl = stats.entropy(theirs.pdf(x), stats.beta(3, 1.5, -1, 2).pdf(x))
    np.testing.assert_allclose(ours.kl(other), kl, rtol=1e-3)
    many = jax.tree.map(lambda shape: jnp.tile(shape, (4000, 1)), ours)
    draws = jax.jit(Beta.sample)(many, jax.random.normal(jax.random.key(0), (4000, 1)))
    assert stats.kstest(draws[:, 0], theirs.cdf).pvalue > 0.01
    np.testing.assert_allclose(ours.sample(jnp.zeros(1)), x[theirs.pdf(x).argmax()], atol=1e-3)


def test_a_beta_head_over_a_list_of_normalised_layers_finds_the_target():
    keys = "policy.head=beta policy.width=[8,5] policy.layer_norm=true total_iterations=150"
    run = train(f"{model('Aim')} {SHORT} {keys}")
    assert run.actor.params["norm_1"]["scale"].shape == (5,) and not run.config.algo.probe
    np.testing.assert_allclose(run.act([1.0]), 0.5, atol=0.05)


def test_an_own_network_is_copied_trusted_and_inherited(cli, tmp_path, monkeypatch):
    source = FILE.read_text()
    (tmp_path / "net.py").write_text(
        f"import flax.linen as nn\n{source[source.index('class Net') :]}"
    )
    keys = "env=cartpole total_iterations=2 report=false evaluations=1 eval_episodes=2"
    assert cli(f"{keys} policy=custom policy.path=net.py:Net hydra.run.dir=a")[0] == 0
    (tmp_path / "net.py").unlink()
    assert cli(f"{keys} init=a hydra.run.dir=b")[0] == 0
    shutil.move("a", "moved")
    assert pgrun.load("b").actor.params["own"]["Dense_0"]["kernel"].shape == (4, 7)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "stranger"))
    status, printed = cli("reproduce moved")
    assert status == 2 and "policy.path" in printed and "--trust" in printed
    assert cli("reproduce moved --trust hydra.run.dir=c")[0] == 0
    assert summary("c")["params_sha256"] == summary("moved")["params_sha256"]


def test_new_networks_keep_their_bits_in_a_sweep_and_agree_with_plain_kernels(cli):
    keys = f"{model('Look')} {SHORT} total_iterations=3 report=false evaluations=1 policy=gru"
    assert cli(f"-m {keys} seed=0,1 hydra.sweep.dir=sweep")[0] == 0
    alone = train(f"{keys} seed=1")
    assert alone.summary["params_sha256"] == summary("sweep/1")["params_sha256"]
    with using("plain"):
        plain = trained(plan(f"{keys} seed=1 kernels=plain").program).policy
    np.testing.assert_allclose(flat(plain.params), flat(alone.actor.params), atol=0.01)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("env=cartpole policy=cnn", "needs an observation with an image"),
        ("env=cartpole policy=custom", "needs policy.path"),
        (f"env=cartpole policy.path={FILE}:Net", "needs policy=custom"),
        (f"env=cartpole policy=custom policy.path={FILE}:Look", "The file has: Net"),
        (f"env=cartpole policy=custom policy.path={FILE}:Batched", "batch_stats"),
        (f"env=cartpole policy=custom policy.path={FILE}:Wrong", "x @ jnp.ones((99, 2))"),
        ("env=cartpole policy.width=[8,0]", "a list"),
        ("env=cartpole policy.width=[8] policy.depth=3", "is a list"),
        ("env=cartpole policy.head=beta", "between two bounds"),
        ("env=lqr policy.head=beta", "between two bounds"),
        ("env=cartpole algo=trpo algo.critic.name=shared", "trust region"),
        ("env=cartpole policy=gru algo=gpomdp algo.baseline=optimal", "algo.baseline=none"),
        ("env=cartpole policy=gru algo.num_envs=6 algo.minibatches=4", "6 sequences"),
    ],
)
def test_what_cannot_work_is_refused_with_the_cause(cli, keys, cause):
    status, printed = cli(keys)
    assert status == 2 and cause in printed, printed
