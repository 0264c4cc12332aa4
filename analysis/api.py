"""The Python functions behind `curves`, `compare`, `validate` and `report`.

Bad input raises `InputError`. What the readers took or skipped goes to the `mbbench` logger.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack

import pandas as pd

from mbbench.analysis.core.data import Curves
from mbbench.analysis.core.names import UNNAMED_TASK
from mbbench.analysis.core.protocol import Returns
from mbbench.analysis.loading.load import Data, load
from mbbench.analysis.loading.screening import without_copies
from mbbench.analysis.published import catalogue
from mbbench.analysis.readers.log import NotALogError, Reading
from mbbench.analysis.verdict.outcome import Validation
from mbbench.analysis.verdict.references import Against, Published, preset_of, stand_ins
from mbbench.analysis.verdict.rule import MARGIN
from mbbench.analysis.verdict.validation import check_options, checked_terms, random_returns, run_validation
from mbbench.errors import InputError
from mbbench.text import listed

if TYPE_CHECKING:  # the plotting libraries take a second to import, which `curves` and `validate` need not pay
    from mbbench.analysis.output.comparison import Comparison
    from mbbench.analysis.output.options import StyleSource

log = logging.getLogger(__name__)


class ReadingOptions(TypedDict, total=False):
    """How logs are read. Each is named like its flag, and `mbbench curves --help` explains them."""

    algo: str | Sequence[str] | None
    env: str | Sequence[str] | None
    x: str | None
    y: str | None
    seed_column: str | None
    seed_in_path: str | None
    returns: Returns | None
    step_every: float | None
    step_scale: float
    step_offset: float
    leave_out: str | int | Sequence[str | int] | None


def curves(data: Data, **reading: Unpack[ReadingOptions]) -> pd.DataFrame:
    """Reads the learning curves of mbbench's runs, or of any other codebase's logs.

    Args:
        data: Run folders, logs, folders of either, or DataFrames: one, or a list of them.
        **reading: Keywords that are named like the flags of `mbbench curves`: `algo`, `env`, `x`, `y`, `returns`,
            `seed_column`, `seed_in_path`, `step_every`, `step_scale`, `step_offset` and `leave_out`.

    Returns:
        A row for each point, with the columns `algo`, `env`, `seed`, `env_step` and `return`.
    """
    return load(data, Reading(**reading)).points()


def compare(
    data: Data,
    published: str | Sequence[str] = (),
    *,
    out: str | os.PathLike[str] | None = None,
    random_return: float | None = None,
    baseline: str | None = None,
    rename: Mapping[str, str] | None = None,
    style: StyleSource = None,
    **reading: Unpack[ReadingOptions],
) -> Comparison:
    """Scores and plots curves side by side.

    Args:
        data: Run folders, logs, folders of either, or DataFrames: one, or a list of them.
        published: Published curves to add, each as `ALGO` or `ALGO:SOURCE`.
        out: A folder in which to save the figures and tables.
        random_return: A random policy's return, for a task that the catalogue lacks.
        baseline: A label. Every other one is then said to be better than it, worse, or not shown to be either.
        rename: New names for labels and tasks.
        style: A style file, or a dict with its keys, that says how figures look and which steps are scored.
        **reading: As for `curves`.

    Returns:
        The tables and figures.
    """
    from mbbench.analysis.output.comparison import Comparison
    from mbbench.analysis.output.options import read_style

    check_options(MARGIN, random_return)
    style = read_style(style, rename=rename or {})
    names = [published] if isinstance(published, str) else list(published)
    for name in names:
        catalogue.named(name)
    own = without_copies(load(data, Reading(**reading)))
    random = random_returns(own, random_return)
    comparison = Comparison(own + _published(own, names), random, style=style, baseline=baseline)
    if out is not None:
        comparison.save(out)
    return comparison


def validate(
    data: Data,
    published: str | None = None,
    *,
    against: Data | None = None,
    margin: float = MARGIN,
    random_return: float | None = None,
    up_to: float | None = None,
    min_coverage: float = 0.0,
    accept: str | Sequence[str] = (),
    **reading: Unpack[ReadingOptions],
) -> Validation:
    """Says whether each label's runs reproduce a reference.

    Args:
        data: Run folders, logs, folders of either, or DataFrames: one, or a list of them.
        published: The reference, as `ALGO` or `ALGO:SOURCE`. By default, it is that of each label's algorithm.
        against: Runs or logs of your own, to serve as the reference instead.
        margin: The share of the reference's gain over random play that may be missing.
        random_return: A random policy's return, for a task that the catalogue lacks.
        up_to: The last step to judge.
        min_coverage: The share of the reference's steps that runs must cover to pass.
        accept: Doubts that you have looked into, and that must not keep runs from passing, such as `"far-above"`.
        **reading: As for `curves`.

    Returns:
        The verdicts.
    """
    check_options(margin, random_return)
    terms = checked_terms(up_to, min_coverage, accept)
    own, references = _both_sides(data, published, against, Reading(**reading))
    if not _can_be_judged(own):
        raise InputError(f"a verdict is about returns or success rates, so it cannot be given for --y {own.quantity}")
    if not own.runs:
        raise InputError(f"{listed(own.algos)} is only a mean over runs, and a verdict needs the single seeds")
    validation, _ = run_validation(own, references, margin, random_return, terms)
    if not validation.algos:
        reason = validation.tasks[0].reason
        raise InputError(reason if "--" in reason else f"{reason} Choose a reference with --published or --against.")
    if any(task.seeds < 3 for task in validation.tasks) and len(own.algos) > 1 and not own.runs[0].settings:
        log.info(
            "the logs were read as %s. If they are seeds of one experiment, name it with --algo.", listed(own.algos)
        )
    return validation


def report(
    data: Data,
    out: str | os.PathLike[str] = "report.html",
    *,
    published: str | None = None,
    against: Data | None = None,
    margin: float = MARGIN,
    random_return: float | None = None,
    up_to: float | None = None,
    min_coverage: float = 0.0,
    accept: str | Sequence[str] = (),
    **reading: Unpack[ReadingOptions],
) -> Path:
    """Writes verdicts, plots, settings and provenance as one HTML page.

    Args:
        data: Run folders, logs, folders of either, or DataFrames: one, or a list of them.
        out: The file to write.
        published: As for `validate`.
        against: As for `validate`.
        margin: As for `validate`.
        random_return: As for `validate`.
        up_to: As for `validate`.
        min_coverage: As for `validate`.
        accept: As for `validate`.
        **reading: As for `curves`.

    Returns:
        The page's path.
    """
    from mbbench.analysis.output.comparison import Comparison, write
    from mbbench.analysis.output.report import page

    check_options(margin, random_return)
    terms = checked_terms(up_to, min_coverage, accept)
    if Path(out).suffix.lower() not in (".html", ".htm"):  # a slip such as `--out runs.csv` would overwrite data
        raise InputError(f"the report is one HTML file, so --out must end in .html, not {out}")
    own, references = _both_sides(data, published, against, Reading(**reading))
    validation = None
    overlays = Curves()
    problem = None
    if isinstance(references, Published):
        references.tolerant = published is None
    if _can_be_judged(own) and own.runs:
        validation, overlays = run_validation(own, references, margin, random_return, terms)
        if isinstance(references, Published):
            overlays += stand_ins(own, overlays, references)
            problem = references.unavailable
    if problem:
        log.warning("the report lacks published curves: %s", problem)
    random = random_returns(own, random_return)
    if isinstance(references, Against):
        comparison = Comparison(own + replace(overlays, quantity=own.quantity), random)
    else:
        comparison = Comparison(own, random, overlays)
    return write(Path(out), page(own, overlays, comparison, validation, problem).encode(errors="replace"))


def _can_be_judged(own: Curves) -> bool:
    """In another codebase's log, whatever column the user chose may be the return."""
    return own.quantity == "return" or own.holds_rates or not any(run.record for run in own.runs)


def _published(own: Curves, names: Sequence[str]) -> Curves:
    if names and not _can_be_judged(own):
        raise InputError(
            f"published curves hold returns or success rates, so they cannot be shown beside --y {own.quantity}"
        )
    found: dict[tuple[str, str], Curves] = {}
    finder = Published()
    examples = {(curve.task, curve.protocol, preset_of(curve)): curve for curve in own.all}.values()
    for name in names:
        results = [replace(finder, name=name).find(curve) for curve in examples]
        reasons = [result for result in results if isinstance(result, str)]
        if len(reasons) == len(results):
            raise InputError(f"--published {name}: {reasons[0]}")
        for reason in reasons:
            log.info("%s", reason)
        found |= {(one.algos[0], one.tasks[0]): one for one in results if isinstance(one, Curves)}
    return sum(found.values(), Curves())


def _both_sides(
    data: Data, published: str | None, against: Data | None, reading: Reading
) -> tuple[Curves, Published | Against]:
    if against is None:
        if published:
            catalogue.named(published)
        return without_copies(load(data, reading)), Published(published)
    if published:
        raise InputError("give either --published or --against, not both")
    own = without_copies(load(data, reading, more_to_read=True))
    # The options describe the logs under test. If those are all run folders, they can only mean the other side's.
    ours_only = all(run.record for run in own.runs) and not own.summaries
    other = replace(reading, algo=None, leave_out=None)
    if not ours_only:
        other = replace(other, step_scale=1, step_offset=0, returns=None, seed_in_path=None)
    try:
        theirs = load(against, other)
    except NotALogError:
        if ours_only:
            raise
        theirs = load(against, Reading(env=reading.env))
    if len(own.tasks) == len(theirs.tasks) == 1 and UNNAMED_TASK in (*own.tasks, *theirs.tasks):
        env = max(own.all[0].env, theirs.all[0].env, key=lambda name: name != UNNAMED_TASK)
        if env != UNNAMED_TASK:
            log.info("only one side names its task, so both are taken to be on %s", env)
        own, theirs = (side.renamed(env=lambda _: env) for side in (own, theirs))
    if own.holds_rates != theirs.holds_rates:
        side = "--against" if own.holds_rates else "the runs"
        raise InputError(f"only one side holds success rates: {side} must also have a --y {reading.y} from 0 to 1")
    theirs = without_copies(theirs)
    clashing = set(theirs.algos) & set(own.algos)
    return own, Against(theirs.renamed(algo=lambda algo: f"{algo} (reference)" if algo in clashing else algo))
