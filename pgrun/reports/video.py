"""One episode, drawn by Gymnasium and saved as GIF or MP4."""

import contextlib
import io
import itertools
import math
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from pgrun.core.errors import BadInput, RunFailed, needs_extra, require_extra, with_own_line
from pgrun.envs.gymnasium_adapter import GymnasiumEnvironment
from pgrun.policies.actor import Actor
from pgrun.runs.evaluation import Evaluator
from pgrun.storage.files import write_atomically

MAX_STEPS = 2000
_FASTEST = 50
"""Frames a second. Browsers slow a faster GIF down."""
_angle = lambda obs, i: math.atan2(obs[i + 1], obs[i])
_CLASSIC: dict[str, Callable[[np.ndarray], Any]] = {
    "CartPole-v1": np.asarray,
    "MountainCar-v0": np.asarray,
    "MountainCarContinuous-v0": np.asarray,
    "Pendulum-v1": lambda obs: [_angle(obs, 0), obs[2]],
    "Acrobot-v1": lambda obs: [_angle(obs, 0), _angle(obs, 2), *obs[4:]],
}
"""For gymnax's tasks that Gymnasium has too, its state at an observation."""


def _drawn(env: Any) -> np.ndarray:
    frame = np.asarray(env.render())
    if frame.ndim != 3 or frame.shape[2] not in (3, 4) or frame.dtype.kind not in "iu":
        raise ValueError("render() must return whole numbers, as [height, width, 3]")
    return np.ascontiguousarray(frame[..., :3], np.uint8)


def _gif(frames: Iterator[np.ndarray], rate: float) -> bytes:
    from PIL import Image

    images = (Image.fromarray(x).quantize(method=Image.Quantize.FASTOCTREE) for x in frames)
    next(images).save(
        file := io.BytesIO(),
        "GIF",
        save_all=True,
        append_images=images,
        duration=1000 / rate,
        loop=0,
    )
    return file.getvalue()


def _mp4(frames: Iterator[np.ndarray], rate: float) -> bytes:
    import imageio_ffmpeg

    # Otherwise it forks, which can deadlock beside JAX's threads.
    os.environ.setdefault("IMAGEIO_FFMPEG_NO_PREVENT_SIGINT", "1")
    first = next(frames)
    with tempfile.TemporaryDirectory() as folder:
        path, size = Path(folder, "video.mp4"), first.shape[1::-1]
        writer = imageio_ffmpeg.write_frames(
            str(path), size, fps=rate, macro_block_size=2, ffmpeg_log_level="error"
        )
        with contextlib.closing(writer):
            for frame in itertools.chain([None, first], frames):
                writer.send(frame)
        return path.read_bytes()


def write_video(path: Path, evaluator: Evaluator, actor: Actor, greedy: bool) -> str:
    """Gives a line about the episode."""
    task, as_mp4 = evaluator.task, path.suffix.lower() == ".mp4"
    name = str(getattr(task, "id", None))
    if not (isinstance(task, GymnasiumEnvironment) or name in _CLASSIC):
        raise BadInput(
            "--video is for env=gymnasium and the classic tasks, such as env=cartpole. This "
            "environment cannot draw itself."
        )
    require_extra("An MP4", "video", *["imageio_ffmpeg"] * as_mp4)
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    batch, actions, seed = evaluator.first_episode(actor, greedy, MAX_STEPS)
    steps = int(batch.valid.sum())

    def scenes(env: Any) -> Iterator[None]:
        env.reset(seed=seed)
        for step, obs in enumerate([*batch.obs[:steps], batch.next_obs[steps - 1]]):
            if not task.on_host:
                env.unwrapped.state = np.array(_CLASSIC[name](np.asarray(obs)))
            elif step:
                env.step(task.native_actions(actions[step - 1]))
            yield

    make = (
        task.make
        if isinstance(task, GymnasiumEnvironment)
        else lambda **keys: gymnasium.make(name, **keys)
    )
    try:
        with make(render_mode="rgb_array") as env:
            rate = env.metadata.get("render_fps") or 30
            stride = math.ceil(rate / _FASTEST)
            frames = (_drawn(env) for _ in itertools.islice(scenes(env), 0, None, stride))
            content = (_mp4 if as_mp4 else _gif)(frames, rate / stride)
    except gymnasium.error.DependencyNotInstalled as error:
        raise BadInput(f"--video {needs_extra('video')} {error}") from error
    except NotImplementedError as error:
        raise BadInput(f"--video needs {name} to define render(), giving an RGB array.") from error
    except Exception as error:
        headless = " With no display, set MUJOCO_GL=egl or osmesa." * ("gl" in str(error).lower())
        raise RunFailed(
            with_own_line(error, f"{name} could not be drawn: {error}.{headless}")
        ) from error
    write_atomically(path, content)
    return f"The video shows {steps:,} steps, with a return of {batch.reward.sum():.5g}."
