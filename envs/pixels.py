"""Pixels from any environment: its own images if it observes some, and else what it renders."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from PIL import Image

from mbbench.envs import rendering
from mbbench.envs.view import Array, is_image
from mbbench.errors import InputError


def own_image(space: spaces.Space[Any]) -> Callable[[Any], Array] | None:
    """What takes the image out of an observation, or None if there is none in it."""
    if not isinstance(space, spaces.Dict):
        return np.asarray if is_image(space) else None
    keys = [key for key, part in space.items() if is_image(part)]
    if len(keys) > 1:
        raise InputError(f"it observes several images ({', '.join(keys)}): wrap it so that one is left")
    return (lambda obs: obs[keys[0]]) if keys else None


def renderer(env: gym.Env[Any, Any], size: int) -> Callable[[], Array]:
    """What draws `env` as it stands. MuJoCo draws at `size` directly, and the rest at a size of their own."""
    inner: Any = env.unwrapped
    if hasattr(inner, "render_size"):
        inner.render_size = size
    if viewer := getattr(inner, "mujoco_renderer", None):
        rendering.backend()
        viewer.width = viewer.height = inner.model.vis.global_.offwidth = inner.model.vis.global_.offheight = size

    def draw() -> Array:
        frame: Any = env.render()
        if not isinstance(frame, np.ndarray) or frame.dtype != np.uint8:
            raise InputError("its `render` gives no uint8 image with render_mode='rgb_array'")
        return frame

    return draw


class Eye:
    """Turns an observation into a (size, size, channels) image: it crops, then resizes, then drops the colour."""

    def __init__(self, source: Callable[[Any], Array], size: int, crop: tuple[int, ...], grey: bool) -> None:
        self.source, self.size, self.crop, self.grey = source, size, crop, grey
        self.space = spaces.Box(0, 255, (size, size, 1 if grey else 3), np.uint8)

    def __call__(self, obs: Any) -> Array:
        frame = np.atleast_3d(self.source(obs))
        if frame.ndim != 3 or frame.shape[2] not in (1, 3, 4):
            raise InputError(f"its images have shape {frame.shape}, and must be (height, width, 1, 3 or 4 channels)")
        (top, bottom, left, right), (height, width, channels) = self.crop, frame.shape
        if top + bottom >= height or left + right >= width:
            raise InputError(f"env.crop={list(self.crop)} leaves nothing of its {height}x{width} images")
        frame = frame[top : height - bottom, left : width - right]
        image = Image.fromarray(np.ascontiguousarray(frame[..., 0] if channels == 1 else frame[..., :3]))
        image = image.resize((self.size, self.size), Image.Resampling.BILINEAR).convert("L" if self.grey else "RGB")
        return np.array(image).reshape(self.space.shape)
