"""One peer on one workload, in the peers' environment. Prints steps, seconds and returns."""

import json
import sys
import tempfile
import time
from pathlib import Path

HOST_STEPS, HOPPER_STEPS, IMAGE_STEPS = 51_200, 204_800, 131_072
PENDULUM = """
#include <rl_tools/rl/environments/pendulum/operations_cpu.h>
namespace environments = rl_tools::rl::environments;
template <typename T, typename TI>
using ENVIRONMENT_FACTORY = environments::Pendulum<environments::pendulum::Specification<T, TI>>;
"""
"""Tells RLtools to use its own environment."""


def with_convolutions(ppo):
    """A 3 × 3 convolution of 16 channels and a layer of 128, for the actor and for the critic."""
    import flax.linen as nn
    from rejax.networks import DiscretePolicy

    class Torso(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = nn.relu(nn.Conv(16, (3, 3), padding="VALID")(x))
            return nn.relu(nn.Dense(128)(x.reshape(len(x), -1)))

    class Actor(DiscretePolicy):
        def setup(self):
            self.features, self.action_logits = Torso(), nn.Dense(self.action_dim)

    class Critic(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(1)(Torso()(x))[:, 0]

    return ppo.replace(actor=Actor(ppo.actor.action_dim, (), nn.relu), critic=Critic())


def rejax(workload, first_seed, seeds):
    import jax
    import optax
    from rejax import PPO

    images = workload == "cnn_rejax"
    sizes = {"wide": (256, 32, 8, 2_000_000), "cnn_rejax": (64, 128, 8, IMAGE_STEPS)}
    envs, length, minibatches, steps = sizes.get(workload, (4, 128, 4, 500_000))
    steps -= steps % (envs * length)
    ppo = PPO.create(
        env="Breakout-MinAtar" if images else "CartPole-v1",
        agent_kwargs={"activation": "tanh", "hidden_layer_sizes": (64, 64)},
        num_envs=envs,
        num_steps=length,
        num_epochs=4,
        num_minibatches=minibatches,
        learning_rate=optax.linear_schedule(2.5e-4, 0, steps // (envs * length) * 4 * minibatches),
        gamma=0.99,
        gae_lambda=0.95,
        clip_eps=0.2,
        ent_coef=0.01,
        max_grad_norm=0.5,
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
    )
    ppo = with_convolutions(ppo) if images else ppo
    keys = jax.vmap(jax.random.PRNGKey)(first_seed + jax.numpy.arange(seeds))
    train, keys = (jax.vmap(ppo.train), keys) if seeds > 1 else (ppo.train, keys[0])
    compiled = jax.jit(train).lower(keys).compile()
    began = time.perf_counter()
    state, (_, returns) = jax.block_until_ready(compiled(keys))
    seconds = time.perf_counter() - began
    return int(state.global_step.sum()), seconds, returns.reshape(seeds, -1).mean(1).tolist()


def rltools(seed):
    """Its own C++ loop, environment and workload. It reports no return."""
    from rltools import PPO

    folder = Path(tempfile.gettempdir()) / "rltools-pendulum"
    folder.mkdir(exist_ok=True)
    (folder / "environment.h").write_text(PENDULUM)
    iterations = 500
    state = PPO(
        {"path": str(folder)},
        enable_evaluation=False,
        STEP_LIMIT=iterations,
        N_ENVIRONMENTS=4,
        ON_POLICY_RUNNER_STEPS_PER_ENV=1024,
        N_EPOCHS=2,
        BATCH_SIZE=256,
        EPISODE_STEP_LIMIT=200,
        GAMMA=0.9,
        ACTION_ENTROPY_COEFFICIENT=0.0,
    ).State(seed)
    began = time.perf_counter()
    while not state.step():
        pass
    return iterations * 4096, time.perf_counter() - began, []


def sb3_with_convolutions(env, seed):
    """The network of `with_convolutions`."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
    from torch import nn

    class Convolution(BaseFeaturesExtractor):
        def __init__(self, space):
            super().__init__(space, 16 * 8 * 8)
            self.layer = nn.Conv2d(4, 16, 3)

        def forward(self, x):
            return self.layer(x.permute(0, 3, 1, 2)).relu().flatten(1)

    network = {
        "features_extractor_class": Convolution,
        "share_features_extractor": False,
        "net_arch": [128],
        "activation_fn": nn.ReLU,
    }
    rate = lambda left: 2.5e-4 * left
    return PPO(
        "MlpPolicy", env, rate, 128, 1024, 4, ent_coef=0.01, policy_kwargs=network, seed=seed
    )


def on_gymnasium(library, workload, seed):
    import torch
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    name, envs, steps = {
        "hopper": ("Hopper-v5", 4, HOPPER_STEPS),
        "cnn": ("MinAtar/Breakout-v1", 64, IMAGE_STEPS),
    }.get(workload, ("CartPole-v1", 4, HOST_STEPS))
    if workload == "cnn":
        from minatar.gym import register_envs

        register_envs()
    else:
        torch.set_num_threads(1)  # its fastest setting for networks this small
    env = make_vec_env(name, n_envs=envs, seed=seed)
    shared = {"n_steps": 128, "batch_size": 128, "gamma": 0.99, "gae_lambda": 0.95, "seed": seed}
    if library == "sb3_cnn":
        model = sb3_with_convolutions(env, seed)
    elif library == "sb3_trpo":
        from sb3_contrib import TRPO

        model = TRPO(
            "MlpPolicy", env, learning_rate=1e-3, n_critic_updates=10, cg_max_steps=15, **shared
        )
    elif library == "sb3_lstm":
        from sb3_contrib import RecurrentPPO

        sizes = {"lstm_hidden_size": 64, "net_arch": [64]}
        model = RecurrentPPO(
            "MlpLstmPolicy", env, 2.5e-4, n_epochs=4, policy_kwargs=sizes, **shared
        )
    else:
        ppo = __import__("sbx" if library == "sbx" else "stable_baselines3").PPO
        rate = 2.5e-4 if library == "sbx" else lambda left: 2.5e-4 * left
        model = ppo("MlpPolicy", env, learning_rate=rate, n_epochs=4, ent_coef=0.01, **shared)
    warm_up = 1024 if library == "sbx" else 0  # leaves its compiling out
    if warm_up:
        model.learn(warm_up)
    began = time.perf_counter()
    model.learn(steps - warm_up, reset_num_timesteps=False)
    seconds = time.perf_counter() - began
    return steps - warm_up, seconds, [evaluate_policy(model, env, 20, deterministic=False)[0]]


if __name__ == "__main__":
    library, workload, seed, seeds = *sys.argv[1:3], *map(int, sys.argv[3:])
    if library == "rejax":
        result = rejax(workload, seed, seeds)
    else:
        result = rltools(seed) if library == "rltools" else on_gymnasium(library, workload, seed)
    print(json.dumps(result))
