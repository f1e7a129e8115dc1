"""The `policy` group of the config."""

from typing import Annotated, Literal, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from msgspec import Meta

from pgrun.core.errors import BadInput
from pgrun.core.node import Node, Positive, derived
from pgrun.envs.environment import Environment
from pgrun.envs.images import Images
from pgrun.envs.spaces import Discrete
from pgrun.policies.features import Basis, basis_size, expand
from pgrun.policies.fitted import no_bound
from pgrun.policies.torsos import TORSOS, Activation, Depth, Torso, TorsoName, Width, Widths

MAX_FEATURES = 100_000
NOISE_KEYS = ("noise", "final_noise")
"""The keys that a run may change when it starts from another run's policy."""


def _is_bounded(env: Environment) -> bool:
    """At one start, since bounds may follow the state."""
    start = env.observe_batch(jax.vmap(env.reset)(jax.random.key(0)[None]))
    return not any(no_bound(end).any() for end in env.bounds_at(start))


class PolicySettings(Node):
    name: TorsoName
    width: Widths
    depth: Depth
    activation: Activation
    bias: bool
    layer_norm: bool
    channels: Width
    head: Literal["gaussian", "beta"]
    features: Basis
    degree: Annotated[int, Meta(ge=1, le=16)]
    centres: Annotated[int, Meta(ge=2, le=MAX_FEATURES)]
    normalize: bool
    fitted: bool
    task_inputs: bool
    action_map: bool
    noise: Positive
    final_noise: Positive | None
    images: Images = derived()
    """Those of the observation that the torso sees as images."""
    modules: tuple[type[nn.Module], ...] = derived()
    """The user's own, if there is one."""

    def prepared(self, env: Environment, module: type[nn.Module] | None = None) -> Self:
        own = self.features != "identity" or (self.task_inputs and env.gives("features"))
        images = () if own or self.name in ("mlp", "linear") else env.observation_images
        return self.replace(
            images=tuple(image for image in images if image.clear or self.name == "cnn"),
            modules=(module,) if module else (),
        )

    @property
    def has_user_code(self) -> bool:
        return bool(self.modules)

    @property
    def has_memory(self) -> bool:
        return self.name == "gru"

    def fits_scales(self, env: Environment) -> bool:
        """A linear policy stays linear in what the user gave it, and a pilot needs JAX."""
        plain = self.name == "linear" or self.features != "identity" or not self.normalize
        other = self.images or self.has_memory or self.head == "beta"
        return self.fitted and not (plain or other or env.on_host)

    @property
    def torso(self) -> Torso:
        return TORSOS[self.name](
            self.width if isinstance(self.width, tuple) else (self.width,) * self.depth,
            self.activation,
            self.bias,
            self.layer_norm,
            self.images if self.name != "mlp" else (),
            self.channels,
            *self.modules,
        )

    def basis(self, inputs: jax.Array) -> jax.Array:
        return expand(inputs, self.features, self.degree, self.centres)

    def check(self, env: Environment) -> None:
        obs = jax.ShapeDtypeStruct((env.observation_size,), jnp.float32)
        if self.features == "state_action" and not (
            isinstance(env.action_space, Discrete) and env.gives("action_features")
        ):
            raise BadInput(
                "policy.features=state_action needs discrete actions and an environment that "
                "defines action_features."
            )
        if self.name == "cnn" and not self.images:
            raise BadInput(
                "policy=cnn needs an observation with an image: an array of two to four axes, at "
                "least 3 by 3, that no features replace."
            )
        if self.head == "beta" and (env.action_space.choices or not _is_bounded(env)):
            raise BadInput("policy.head=beta needs continuous actions, each between two bounds.")
        own = self.task_inputs and env.gives("features")
        inputs = (jax.eval_shape(lambda x: env.for_each(env.features, x), obs) if own else obs).size
        if (
            basis_size(self.features, inputs, self.degree, self.centres) > MAX_FEATURES
            and not self.images
        ):
            raise BadInput(
                f"policy.features={self.features} over {inputs} inputs passes the limit of "
                f"{MAX_FEATURES:,} features. Lower policy.degree or policy.centres."
            )

    def idle_keys(self, env: Environment) -> dict[str, str]:
        idle: dict[str, str] = {}
        if self.name == "linear":
            keys = ("width", "depth", "activation", "layer_norm")
            idle |= dict.fromkeys(keys, "the policy is linear")
        if self.name == "custom":
            keys = ("width", "depth", "activation", "layer_norm")
            idle |= dict.fromkeys(keys, "the module is your own")
        elif isinstance(self.width, tuple):
            idle["depth"] = "policy.width is a list"
        if self.name == "custom" or not self.images:
            idle["channels"] = "the policy has no convolutions"
        if self.head == "beta":
            idle |= dict.fromkeys((*NOISE_KEYS, "action_map"), "policy.head is beta")
        if self.features != "polynomial":
            idle["degree"] = "policy.features is not polynomial"
        if self.features not in ("rbf", "one_hot"):
            idle["centres"] = "policy.features is neither rbf nor one_hot"
        if not env.action_space.box:
            idle |= dict.fromkeys((*NOISE_KEYS, "action_map", "head"), "the actions are discrete")
        elif not (env.has_bounds or env.gives("to_action")):
            idle["action_map"] = "the actions have no bounds to map to"
        if not env.gives("features", "auxiliary_scale"):
            idle["task_inputs"] = "the environment has no features of its own"
        if self.fitted and not self.fits_scales(env):
            idle["fitted"] = (
                "it needs a JAX environment, a Gaussian head, hidden layers with no memory, and "
                "normalised plain inputs with no image"
            )
        return idle
