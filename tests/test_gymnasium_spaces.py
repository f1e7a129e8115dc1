"""Round trips through the Gymnasium adapter, over generated spaces."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from pgrun.envs.gymnasium_instance import Instance
from pgrun.envs.gymnasium_masks import MaskEncoder
from pgrun.envs.gymnasium_observations import InvalidOutput, ObservationEncoder
from pgrun.tasks.gymnasium import Gymnasium

sizes = st.integers(1, 4)
discrete_spaces = st.one_of(
    st.builds(lambda n, start: spaces.Discrete(n, start=start), sizes, st.integers(-3, 3)),
    st.lists(sizes, min_size=1, max_size=3).map(lambda x: spaces.MultiDiscrete(x, start=x)),
    st.lists(sizes, min_size=4, max_size=4).map(lambda x: spaces.MultiDiscrete([x[:2], x[2:]])),
)
boxes = st.builds(
    lambda shape, dtype: spaces.Box(0, 9, shape, dtype),
    st.sampled_from([(), (1,), (3,), (2, 3)]),
    st.sampled_from([np.float32, np.float64, np.int64]),
)
seeds = st.integers(0, 2**16)


def nest_spaces(leaves):
    def combine(children):
        pairs = st.lists(
            st.tuples(st.sampled_from("zyba"), children), min_size=1, unique_by=lambda x: x[0]
        )
        tuples = st.lists(children, min_size=1, max_size=3).map(spaces.Tuple)
        return pairs.map(spaces.Dict) | tuples

    long_tuples = st.lists(leaves, min_size=11, max_size=13).map(spaces.Tuple)
    return st.recursive(leaves | long_tuples, combine, max_leaves=6)


action_spaces = nest_spaces(discrete_spaces) | st.builds(
    lambda mixed, choice: spaces.Dict(z=mixed, a=choice),
    nest_spaces(discrete_spaces | boxes),
    discrete_spaces,
)
observation_spaces = nest_spaces(discrete_spaces | boxes | st.builds(spaces.MultiBinary, sizes))


def list_leaves(space, value):
    if isinstance(space, spaces.Dict):
        return [x for key in space for x in list_leaves(space[key], value[key])]
    if isinstance(space, spaces.Tuple):
        return [x for pair in zip(space, value, strict=True) for x in list_leaves(*pair)]
    return [(space, value)]


def encode_choices(space, action):
    """Return the flat mask, in the order of `space`, that allows only the choices of `action`."""
    pairs = [pair for pair in list_leaves(space, action) if not isinstance(pair[0], spaces.Box)]
    return np.concatenate([spaces.flatten(*pair) for pair in pairs])


def build_mask(space, action, free_rng=None):
    """Return the mask for `space.sample` that allows only `action`, or None for some parts."""
    if isinstance(space, spaces.Box) or (free_rng and free_rng.random() < 0.3):
        return None
    if isinstance(space, spaces.Dict):
        return {key: build_mask(space[key], action[key], free_rng) for key in list(space)[::-1]}
    if isinstance(space, spaces.Tuple):
        return tuple(build_mask(*pair, free_rng) for pair in zip(space, action, strict=True))

    def encode(size, index):
        if np.ndim(size):
            return tuple(map(encode, size, index))
        return np.int8(np.arange(size) == index)

    return encode(getattr(space, "nvec", getattr(space, "n", None)), action - space.start)


class Echo(gymnasium.Env):
    """Gives `mask` through `source`, and keeps the action that it gets."""

    def __init__(self, action_space, mask, source):
        self.action_space, self.obs, self.info = action_space, {"x": np.zeros(1)}, {}
        self.observation_space = spaces.Dict(x=spaces.Box(0, 1, (1,)))
        if source == "method":
            self.action_masks = lambda: mask
        elif source == "info":
            self.info["action_mask"] = mask
        else:
            self.obs["action_mask"] = mask
            self.observation_space["action_mask"] = spaces.MultiBinary(len(mask))

    def reset(self, seed=None, options=None):
        return self.obs, self.info

    def step(self, action):
        self.action = action
        return self.obs, 0.0, True, False, {}


@settings(max_examples=60)
@given(action_spaces, seeds, st.sampled_from(["method", "info", "observation"]), st.data())
def test_the_only_action_that_a_mask_allows_reaches_the_environment(space, seed, source, data):
    space.seed(seed)
    flat = encode_choices(space, expected := space.sample())
    nested = build_mask(space, expected)
    np.testing.assert_array_equal(encode_choices(space, space.sample(nested)), flat)
    forms = [flat, flat.astype(bool).tolist(), *[nested] * 2 * (source != "observation")]
    env = Echo(space, mask := data.draw(st.sampled_from(forms)), source)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(globals(), "make_echo", lambda: env)
        task = Gymnasium(id="make_echo", module=__name__, gamma=1.0, options="{}").prepared()
        row = Instance(task).reset(0)
        # As run.act reads them, alone and as a batch.
        argument = None if source == "observation" else mask
        np.testing.assert_array_equal(task.flat_observations(env.obs, argument), row)
        batch = {key: np.stack([value] * 2) for key, value in env.obs.items()}
        np.testing.assert_array_equal(task.flat_observations(batch, [flat, flat]), [row, row])
        own = task.action_space
        indices = [options.argmax() for options in own.by_choice(task.action_mask(row))]
        packed = np.hstack([np.zeros(own.amounts), np.add(indices, own.choices.start)])
        action = task.native_actions(packed.reshape(own.shape))
    for actual in (action, env.action):
        np.testing.assert_array_equal(encode_choices(space, actual), flat)


@given(action_spaces, seeds)
def test_a_part_whose_mask_is_none_allows_what_gymnasium_samples(space, seed):
    space.seed(seed)
    mask, encoder = (
        build_mask(space, space.sample(), np.random.default_rng(seed)),
        MaskEncoder(space),
    )
    sampled = sum(encode_choices(space, space.sample(mask)).astype(int) for _ in range(50))
    np.testing.assert_array_equal(encoder.encode(mask), encoder.encode(sampled))


@pytest.mark.parametrize(
    ("mask", "cause"),
    [([1, 1, 1], "3 entries for 2"), ([0, -np.inf], "-inf"), ({"b": [1, 1]}, "key 'b'")],
)
def test_a_malformed_mask_is_refused(mask, cause):
    with pytest.raises(InvalidOutput, match=cause):
        MaskEncoder(spaces.Dict(a=spaces.Discrete(2))).encode(mask)


@settings(max_examples=60)
@given(observation_spaces, seeds)
def test_an_observation_is_flattened_as_gymnasium_flattens_it(space, seed):
    space.seed(seed)
    obs, encoder = space.sample(), ObservationEncoder(space)
    for is_batch in (False, True):
        np.testing.assert_array_equal(encoder.encode(obs, is_batch), spaces.flatten(space, obs))


@given(boxes, st.floats(-1e30, 1e30))
def test_an_observation_is_not_cast_to_its_declared_dtype(box, value):
    encoder = ObservationEncoder(spaces.Dict(x=box, y=spaces.Discrete(1)))
    assert encoder.encode({"x": np.full(box.shape, value), "y": 0})[0] == value


@pytest.mark.parametrize(
    ("space", "obs", "cause"),
    [
        (spaces.Discrete(3), -1, "not in Discrete"),
        (spaces.MultiDiscrete([3, 3]), [0, 1.5], "not in MultiDiscrete"),
        (spaces.Box(0, 1, (4, 5, 3)), np.zeros((3, 4, 5)), r"shape \(3, 4, 5\)"),
        (spaces.Box(0, 255, (4, 4), np.uint8), np.full((4, 4), 256), "dtype uint8"),
    ],
)
def test_an_observation_that_would_be_misread_is_refused(space, obs, cause):
    with pytest.raises(InvalidOutput, match=cause):
        ObservationEncoder(space).encode(obs)
