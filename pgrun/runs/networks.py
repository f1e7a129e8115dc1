"""The `policy` group of a config: which network a task gets, and the user's own."""

import importlib.resources

import flax.linen as nn
import jax

from pgrun.core.errors import BadInput
from pgrun.envs.check import explained
from pgrun.policies.policy import Policy
from pgrun.policies.settings import PolicySettings
from pgrun.runs.build import build
from pgrun.runs.user_code import own_class
from pgrun.storage.config import Config, Job, get
from pgrun.storage.inputs import input_run
from pgrun.tasks.task import Task


def _module(job: Job) -> type[nn.Module]:
    if get(job.config, "policy.path") is None:
        if job.config["init"] is None:
            raise BadInput("policy=custom needs policy.path=FILE.py:ClassName, a Flax module.")
        return _module(input_run(job, "init").job())
    return own_class(job, "policy.path", nn.Module, "flax.linen.Module")


def policy_settings(job: Job, config: Config, task: Task) -> PolicySettings:
    """With no name, the network is convolutional if the observation has an image."""
    section = config["policy"]
    if section["name"] is None:
        images = policy_settings(job, {"policy": section | {"name": "gru"}}, task).images
        section["name"] = "cnn" if images else "mlp"
    settings = build(PolicySettings, {k: v for k, v in section.items() if k != "path"}, "policy.")
    settings = settings.prepared(task, _module(job) if settings.name == "custom" else None)
    if settings.has_user_code:
        with explained(f"Running {settings.modules[0].__name__} on a batch of inputs"):
            jax.eval_shape(lambda: Policy.create(jax.random.key(0), settings, task, False))
    return settings


def preset_of(policy: PolicySettings, config: Config, task: Task) -> str | None:
    """The folder of presets for this network, if those of the task are not for its kind."""
    if policy.images:
        return "images"
    if policy.has_memory:
        return "memory"
    probes = get(config, "algo.probe")
    if policy.head == "beta" or (probes and get(config, "algo.critic.name") == "shared"):
        return "none"
    if probes and get(config, "algo.group_size") == 2 and policy.fits_scales(task):
        return None
    folder = f"{config['env']['name']}/unprobed"
    method = str(get(config, "algo._target_")).split(".")[-2:][0]
    preset = f"preset/{config['hparams']}/{folder}/{method}.yaml"
    return folder if importlib.resources.files("pgrun.conf").joinpath(preset).is_file() else None
