"""Which curves a label's runs on a task are held against."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from mbbench.algorithms import KNOWN_ALGORITHMS
from mbbench.analysis.core.data import Curve, Curves, Run
from mbbench.analysis.core.names import UNNAMED_TASK, find_algorithm
from mbbench.analysis.core.protocol import Protocol
from mbbench.analysis.published import catalogue
from mbbench.analysis.published.catalogue import Reference
from mbbench.analysis.published.download import UnavailableError
from mbbench.analysis.published.library import Library
from mbbench.errors import InputError
from mbbench.text import listed


def method_of(run: Curve) -> str | None:
    """The algorithm that a run is a port of. A user's own class may tell by its name or its label."""
    recorded = run.method if isinstance(run, Run) else None
    method = find_algorithm(recorded or "") or find_algorithm(run.algo)
    if method and isinstance(run, Run):
        for setting, other_method in KNOWN_ALGORITHMS[method].becomes.items():
            if run.settings.get(setting):
                return other_method
    return method


def preset_of(run: Curve) -> str | None:
    return run.record.preset if isinstance(run, Run) and run.record else None


@dataclass
class Published:
    """The curves that `name` stands for or, without one, the default for the run's own algorithm."""

    name: str | None = None
    library: Library = field(default_factory=Library)
    tolerant: bool = False
    """Whether to carry on without curves that cannot be had."""
    unavailable: str | None = None

    def find(self, run: Curve) -> Curves | str:
        """The reference, or why there is none."""
        reference = self._choose(run)
        if reference is None:
            return self._why_none(run, self.name or method_of(run), self._candidates(run))
        # Once one download has timed out, the others would only do the same.
        if self.unavailable is None or reference.source.recorded:
            try:
                return self.library.curves(reference, run.task)
            except UnavailableError as error:
                if not self.tolerant:
                    raise
                self.unavailable = str(error)
        return f"The published curves ({reference.label}) could not be had."

    def has_curves_for(self, run: Curve) -> bool:
        """Whether the catalogue lists any, without downloading them."""
        return self._choose(run) is not None

    def _choose(self, run: Curve) -> Reference | None:
        return catalogue.choose(self._candidates(run), run.task, run.protocol, preset_of(run))

    def _candidates(self, run: Curve) -> list[Reference]:
        return catalogue.named(self.name) if self.name else catalogue.candidates_for(method_of(run) or "")

    def _why_none(self, run: Curve, method: str | None, candidates: Sequence[Reference]) -> str:
        if run.env == UNNAMED_TASK:
            return f"{run.source} does not say which task it is on. Name it with --env."
        if method is None:
            return f"The label {run.algo!r} names no known algorithm. Choose a reference with --published or --against."
        other_quantity = Protocol(quantity="return" if run.is_rate else "success")
        if catalogue.choose(list(candidates), run.task, other_quantity):
            if run.is_rate:
                return f"The published curves on {run.task} hold returns, so leave out --y."
            return f"The published curves on {run.task} hold success rates from 0 to 1. Read yours with --y success."
        reason = f"No published curve of {method} on {run.task} is known."
        if other := catalogue.other_variant(list(candidates), run.task):
            return f"{reason} The one on {other} is for another task, with other observations."
        return reason


def stand_ins(curves: Curves, references: Curves, published: Published) -> Curves:
    """Published SAC, to draw on the tasks that have no reference."""
    sac = replace(published, name="sac")
    lacking = {run.task: run for run in curves.runs if run.task not in references.tasks}
    found = [sac.find(run) for run in lacking.values()]
    published.unavailable = sac.unavailable
    return sum((one for one in found if isinstance(one, Curves)), Curves())


@dataclass(frozen=True)
class Against:
    """The user's own reference curves."""

    curves: Curves

    def __post_init__(self) -> None:
        for task, on_task in self.curves.by_task().items():
            if len(on_task.algos) > 1 or len(on_task.summaries) > (not on_task.runs):
                raise InputError(
                    f"--against holds several sets of curves on {task}: {listed(on_task.algos)}. Give the path of one."
                )

    def find(self, run: Curve) -> Curves | str:
        by_task = self.curves.by_task()
        return by_task.get(run.task) or f"--against has no curve on {run.task}, only on {listed(by_task)}."
