"""`python sweeps/launch.py ...` is `mbbench launch ...`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # Python puts this folder first on the path, where its files could shadow other modules.
    here = Path(__file__).resolve().parent
    sys.path[:] = [str(here.parent), *(entry for entry in sys.path if Path(entry).resolve() != here)]
    try:
        from mbbench.sweeps.cli import main
    except ImportError as error:
        print(f"{error}. Install mbbench first: run `make install`, then `. .venv/bin/activate`.", file=sys.stderr)
        sys.exit(2)
    sys.exit(main(["launch", *sys.argv[1:]]))
