"""What `launch` prints at its end."""

from collections.abc import Sequence
from pathlib import Path

from mbbench.analysis.curve_plots import learning_curves
from mbbench.analysis.data import Curves
from mbbench.analysis.readers.run_folders import read_run
from mbbench.analysis.scores import score_task, task_table
from mbbench.analysis.style import looks, rendered
from mbbench.analysis.tables import task_blocks
from mbbench.runs import RunFolder


def summarise(run_folders: Sequence[Path], out: Path) -> str:
    """The table of the runs' scores, and the path of the plot that this writes into `out`."""
    curves = Curves([read_run(RunFolder(path)) for path in run_folders])
    table = task_table([score_task(task, on_task, None) for task, on_task in curves.by_task().items()])
    out.mkdir(parents=True, exist_ok=True)
    plot = out / "curves.png"
    plot.write_bytes(rendered(learning_curves(curves, looks(curves), {}), "png"))
    return "\n\n".join([*task_blocks(table, "return"), f"Plot: {plot}"])
