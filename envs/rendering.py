"""Finds an OpenGL back end that works without a display. Runs from state never need one."""

import functools
import os
import subprocess
import sys
from contextlib import suppress
from importlib import import_module

from mbbench.errors import InputError

_OURS = "MBBENCH_CHOSE_GL"  # jobs inherit MUJOCO_GL, but a compute node may need another than the login node
_PACKAGES = {"egl": "libegl1 libegl-mesa0 libgl1-mesa-dri", "osmesa": "libosmesa6"}

# A back end that fails can crash, or leave PyOpenGL bound to it, so each is tried in a process of its own.
_TRIAL = """
import importlib, os, mujoco
gl = importlib.import_module("mujoco." + os.environ["MUJOCO_GL"]).GLContext(8, 8)
gl.make_current()
mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 100)
os._exit(0)
"""


def load_triton_before_mesa() -> None:
    """Each brings its own LLVM, and in the other order the process dies when torch first imports triton."""
    if os.environ.get("MUJOCO_GL", "").lower() in _PACKAGES:
        with suppress(ImportError):
            import_module("triton")


@functools.cache
def _choose() -> tuple[str | None, str]:
    """The first back end that works, or None and what to do about it."""
    asked = os.environ.get("MUJOCO_GL", "").lower()
    asked = "" if asked == os.environ.get(_OURS) else asked
    failures = []
    for name in [asked] if asked else {"linux": ["egl", "osmesa"], "darwin": ["cgl"]}.get(sys.platform, ["glfw"]):
        environment = {key: value for key, value in os.environ.items() if key != "PYOPENGL_PLATFORM"}
        trial = subprocess.run(
            [sys.executable, "-c", _TRIAL], env={**environment, "MUJOCO_GL": name}, capture_output=True, text=True
        )
        if trial.returncode == 0:
            os.environ.update({"MUJOCO_GL": name} | ({} if asked else {_OURS: name}))
            if name in _PACKAGES:
                os.environ["PYOPENGL_PLATFORM"] = name
            load_triton_before_mesa()
            return name, ""
        failures.append(f"{name}: {(trial.stderr.strip().splitlines() or ['crashed'])[-1][:120]}")
    install = f"`apt-get install {_PACKAGES.get(asked, _PACKAGES['osmesa'])}`"
    fix = f"Unset MUJOCO_GL={asked}, or on Debian {install}" if asked else f"On Debian or Ubuntu, {install}"
    return None, f"nothing here can draw ({'; '.join(failures)}). {fix}"


def prepare() -> None:
    """Sets MUJOCO_GL, if anything works. A user's task module may read it as soon as it is imported."""
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # pygame would look for a display that it does not need
    _choose()


def backend() -> str:
    name, problem = _choose()
    if name is None:
        raise InputError(problem)
    return name
