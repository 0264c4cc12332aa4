from types import SimpleNamespace

import pytest

from mbbench.sweeps.cli import main


@pytest.fixture
def cli(capsys):
    def run(line, *more):
        code = main([*line.split(), *map(str, more)])
        out, err = capsys.readouterr()
        return SimpleNamespace(code=code, out=out, err=err)

    return run
