from types import SimpleNamespace

import pytest

from mbbench.sweeps.cli import main


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    """With no published curves within reach, so that nothing is downloaded."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MBBENCH_MIRROR", str(tmp_path / "no-mirror"))
    monkeypatch.setenv("MBBENCH_CACHE", str(tmp_path / "no-cache"))


@pytest.fixture
def cli(capsys):
    def run(line, *more):
        code = main([*line.split(), *map(str, more)])
        out, err = capsys.readouterr()
        return SimpleNamespace(code=code, out=out, err=err)

    return run
