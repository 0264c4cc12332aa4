"""The package works as users install it, away from its checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import ROOT, TINY

pytestmark = pytest.mark.slow


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_install_runs_a_sweep_beside_the_users_own_envs_and_algos(origin, tmp_path):
    """It installs what is committed, into a new environment that borrows this one's dependencies."""
    source = f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        run("git", "clone", "--quiet", ROOT, "clone")
        run(sys.executable, "-m", "build", "--outdir", "dist", "clone")  # the wheel is built from the sdist
        (source,) = Path("dist").resolve().glob("*.whl")
    run(sys.executable, "-m", "venv", "venv")
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    run(tmp_path / "venv/bin/pip", "install", "--no-deps", source)
    (site / "borrowed.pth").write_text(str(Path(pytest.__file__).parents[1]))
    assert not {"algos", "envs", "sweeps", "analysis", "tests"} & {path.name for path in site.iterdir()}

    for package in ("envs", "algos"):
        (tmp_path / "project" / package).mkdir(parents=True)
        (tmp_path / "project" / package / "__init__.py").write_text(
            "raise SystemExit('mbbench imported the wrong package')"
        )
    options = {"cwd": tmp_path / "project", "env": {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}}
    assert run(tmp_path / "venv/bin/python", "-c", "import mbbench; print(mbbench.__file__)", **options).startswith(
        str(site)
    )
    settings = [f"--set={key}={value}" for key, value in TINY["mbpo"].items()]
    mbbench = tmp_path / "venv/bin/mbbench"
    assert "Plot: " in run(mbbench, "launch", "mbpo", "--seeds=2", "--steps=60", "--name=tiny", *settings, **options)
    run(mbbench, "report", "results/runs", **options)
    record = json.loads((tmp_path / "project/results/runs/tiny/InvertedPendulum/seed-1/run.json").read_text())
    assert (record["segments"][0]["commit"] is not None) == (origin == "git")
    assert (site / "mbbench/sweeps/suites/mbpo.toml").exists()
