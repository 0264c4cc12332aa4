"""Every label on every task, held against its reference."""

import math
from collections.abc import Sequence
from dataclasses import replace

from mbbench.analysis.core.data import Curves, Run, SetAside, grouped
from mbbench.analysis.core.names import UNNAMED_TASK
from mbbench.analysis.published import catalogue
from mbbench.analysis.verdict.diagnosis import diagnose
from mbbench.analysis.verdict.doubts import DOUBTS
from mbbench.analysis.verdict.evidence import Evidence, Terms, gather
from mbbench.analysis.verdict.outcome import Validation
from mbbench.analysis.verdict.overall import overall, tested
from mbbench.analysis.verdict.references import Against, Published, method_of
from mbbench.analysis.verdict.results import OverallVerdict, TaskVerdict
from mbbench.analysis.verdict.rule import MARGIN, Verdict
from mbbench.analysis.verdict.task import judge, notes_on_seeds
from mbbench.errors import InputError, unknown
from mbbench.text import listed


def check_options(margin: float, random_return: float | None) -> None:
    if not 0 <= margin < 1:
        raise InputError(f"--margin is a share from 0 to below 1, such as 0.15, not {margin:g}")
    if random_return is not None and not abs(random_return) < 1e100:
        raise InputError(f"--random-return must be a finite number, not {random_return}")


def checked_terms(up_to: float | None, min_coverage: float, accept: str | Sequence[str]) -> Terms:
    if up_to is not None and not up_to > 0:
        raise InputError(f"--up-to is a number of steps above 0, not {up_to:g}")
    if not 0 <= min_coverage <= 1:
        raise InputError(f"--min-coverage is a share from 0 to 1, such as 0.5, not {min_coverage:g}")
    accepted = frozenset([accept] if isinstance(accept, str) else accept)
    for name in accepted - set(DOUBTS):
        raise unknown("doubt for --accept:", name, DOUBTS)
    return Terms(up_to or math.inf, min_coverage, accepted)


def random_returns(curves: Curves, given: float | None = None) -> dict[str, float | None]:
    """Returns a random policy's return on each task.

    A given value serves the task that the catalogue lacks, or replaces the figure of the only task.
    """
    known = {}
    for task, on_task in curves.by_task().items():
        known[task] = catalogue.random_play(task, replace(on_task.all[0].protocol, physics=_physics(on_task)))
    if given is None:
        return known
    lacking = [task for task, value in known.items() if value is None] or list(known)
    if len(lacking) > 1:
        raise InputError(
            f"--random-return is for one task, and could mean any of {listed(lacking)}. Choose with --env."
        )
    return known | {lacking[0]: given}


def _physics(curves: Curves) -> str | None:
    """Returns the physics that all the curves share, if there is one."""
    stated = {curve.protocol.physics for curve in curves.all}
    return stated.pop() if len(stated) == 1 else None


def run_validation(
    curves: Curves,
    references: Published | Against,
    margin: float = MARGIN,
    random_return: float | None = None,
    terms: Terms | None = None,
) -> tuple[Validation, Curves]:
    """Returns the verdicts, and the reference curves that were used."""
    random = random_returns(curves, random_return)
    tasks = []
    labels = []
    used = {}
    for algo, all_runs in grouped(curves.runs, lambda run: run.algo).items():
        cases: list[tuple[list[Run], Evidence | str]] = []
        for task, runs in grouped(all_runs, lambda run: run.task).items():
            reference = references.find(runs[0])
            floor = random[task]
            if isinstance(reference, str):
                cases.append((runs, reference))
            elif floor is None:
                cases.append(
                    (runs, f"The return of a random policy on {task} is not known. Give it with --random-return.")
                )
            else:
                used[reference.all[0].algo, task] = reference
                cases.append((runs, gather(runs, reference, floor, terms)))

        evidence = [case for _, case in cases if isinstance(case, Evidence)]
        aside = [one for one in curves.set_aside if one.run.algo == algo]
        together = max(1, len(tested(_counted(evidence))))
        results = [_task_verdict(runs, case, margin, together, aside) for runs, case in cases]
        tasks += results
        if evidence:
            labels.append(_label_verdict(evidence, results, margin, aside))

    reference_curves = sum(used.values(), Curves())
    sources = {
        algo: {path: checksum for curve in group for path, checksum in curve.checksums.items()}
        for algo, group in grouped(reference_curves.all, lambda curve: curve.algo).items()
    }
    left_out = tuple(one.name for one in curves.set_aside if one.copy_of is None)
    return Validation(_worst(labels), tuple(tasks), tuple(labels), margin, sources, left_out), reference_curves


def _task_verdict(
    runs: list[Run], case: Evidence | str, margin: float, tasks: int, aside: Sequence[SetAside]
) -> TaskVerdict:
    """`case` is the evidence, or why there is none."""
    result = _untested(runs, case) if isinstance(case, str) else judge(case, margin, tasks)
    if isinstance(case, Evidence) and case.contrasts and result.verdict != "reproduced":
        part_at = result.below_margin[0] if result.below_margin else None
        result = replace(result, diagnosis=diagnose(runs, case.reference.runs, part_at))

    aside = [one for one in aside if one.run.task == runs[0].task]
    copies = [f"seed {one.run.seed} is a copy of {one.copy_of}" for one in aside if one.copy_of is not None]
    edits = dict.fromkeys(reason for run in runs for reason in run.harmless_edits)
    notes = []
    if copies:
        notes.append(f"Copies count once: {listed(copies)}.")
    notes += [f"The code was edited between seeds or steps, and that was declared harmless: {why}" for why in edits]
    notes += result.notes
    if isinstance(case, str):
        notes += catalogue.cited_figures(method_of(runs[0]), runs[0].task)
    elif case.reference.all[0].published:
        notes += catalogue.cited_figures(method_of(case.reference.all[0]), runs[0].task)
    return replace(
        result,
        seed_states=dict(result.seed_states) | {one.run.seed: one.fate for one in aside},
        left_out=tuple(one.run.seed for one in aside if one.copy_of is None),
        notes=tuple(notes),
    )


def _counted(evidence: Sequence[Evidence]) -> Sequence[Evidence]:
    """Matching this project's own runs on an easy task must not carry a verdict about a paper."""
    return [task for task in evidence if not task.recorded_reference] or evidence


def _label_verdict(
    all_evidence: Sequence[Evidence], results: Sequence[TaskVerdict], margin: float, aside: Sequence[SetAside]
) -> OverallVerdict:
    evidence = _counted(all_evidence)
    verdict, reason = overall(evidence, margin)
    if len(evidence) < len(all_evidence):
        uncounted = listed(task.env for task in results if task.recorded_reference)
        reason += f" Not counted, since only this project's own runs are there to compare with: {uncounted}."
    lacking = [task.env for task in results if task.reference is None]
    if lacking:
        reason += f" No reference for: {listed(lacking)}."
    if verdict == "reproduced" and UNNAMED_TASK in lacking:
        verdict = "inconclusive"
        reason += " Logs that name no task may be further seeds of these tasks."
    least = min(tested(evidence), key=lambda task: task.coverage, default=None)
    return OverallVerdict(
        algo=results[0].algo,
        verdict=verdict,
        reason=reason,
        coverage=least.coverage if least else 0.0,
        last_step=least.last_step if least else None,
        left_out=tuple(one.name for one in aside if one.copy_of is None),
        accepted=tuple(dict.fromkeys(name for task in results for name in task.accepted)),
        recorded_reference=evidence[0].recorded_reference,
    )


def _untested(runs: list[Run], reason: str) -> TaskVerdict:
    return TaskVerdict(
        algo=runs[0].algo,
        env=runs[0].env,
        reason=reason,
        seed_states={run.seed: run.status for run in runs},
        notes=tuple(notes_on_seeds(runs, runs)),
    )


def _worst(labels: list[OverallVerdict]) -> Verdict:
    verdicts = {label.verdict for label in labels}
    if "falls-short" in verdicts:
        return "falls-short"
    return "reproduced" if verdicts == {"reproduced"} else "inconclusive"
