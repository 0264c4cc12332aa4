"""In what ways runs and their reference are not alike, and what was done about it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mbbench.analysis.core.data import Curve, Curves, Run, seed_fates
from mbbench.analysis.published.catalogue import named
from mbbench.analysis.verdict.matching import Matching
from mbbench.analysis.verdict.rule import LEAST_SPREAD_OF_RATES
from mbbench.task_suites import CORRECTED_GYM_TASKS, suite_of
from mbbench.text import count, listed, short


def differences(runs: Sequence[Run], reference: Curves, matching: Matching) -> Iterator[str]:
    ours, theirs = runs[0], reference.all[0]
    source = named(theirs.algo)[0].source if theirs.published else None
    if not reference.runs:
        yield "The reference is only a mean over runs, so it serves as a fixed target: its own uncertainty is ignored."
    elif fates := seed_fates(reference.runs, matching.reference):
        yield f"Of the reference's {count(len(reference.runs), 'seed')}: {fates}."
    if (budget := theirs.protocol.budget) and theirs.series.steps[-1] > budget:
        yield f"The reference counts up to step {short(budget)}, as in the paper; slower methods catch up after that."
    if smoothing := theirs.protocol.smoothing:
        sentence = f"The runs were smoothed like the reference: {smoothing}."
        if smoothing.skip:
            sentence += f" Left out as incomplete: its first {count(smoothing.skip, 'point')}."
        yield sentence
    if ours.protocol.returns != theirs.protocol.returns:
        kinds = (curve.protocol.words for curve in (ours, theirs))
        yield "The runs hold {}, the reference {}.".format(*kinds)
    elif ours.protocol.returns == "train":
        yield f"{ours.protocol.words.capitalize()} were compared, since those are what the reference holds."
    if ours.is_rate:
        least = f"{LEAST_SPREAD_OF_RATES:.0%} of the reference's"
        yield f"These are success rates, so the spread between seeds counts as at least {least} rate."
    if copies := [one.run.seed for one in reference.set_aside]:
        yield f"Of the reference's seeds, these are copies and count once: {listed(copies)}."
    if ours.env != theirs.env and suite_of(ours.task).versioned:
        simulator = f" ({source.simulator})" if source else ""
        reference_task = _task_with_version(theirs) if not source else theirs.env + simulator
        yield f"Task version: the runs are on {_task_with_version(ours)}, the reference on {reference_task}."
    yield from _physics(ours, theirs)
    yield from _rules(ours, theirs)
    yield from _version(ours, theirs)
    for name, what in (("obs", "Observation"), ("action_repeat", "Action repeat")):
        mine, published = getattr(ours.protocol, name), getattr(theirs.protocol, name)
        if published is not None and mine not in (None, published):
            yield f"{what}: {mine} in the runs, {published} in the reference."
        elif mine is None and published not in (None, 1, "state"):
            unit_is_open = name == "action_repeat" and not ours.rescaled
            advice = " If the log counts agent steps, add --step-scale." if unit_is_open else ""
            yield f"{what}: {published} in the reference, not stated for the runs.{advice}"
        elif published is None and mine not in (None, 1, "state"):
            unit_is_open = name == "action_repeat" and isinstance(theirs, Run) and not (theirs.rescaled or source)
            advice = " If the reference's log counts agent steps, add --step-scale." if unit_is_open else ""
            yield f"{what}: {mine} in the runs, not stated for the reference.{advice}"
    yield from _settings(ours, reference)
    if source and source.recorded:
        yield from _shared_seeds(runs, reference)
        yield f"The reference is this project's own runs. {source.caveat}"
    elif source:
        yield f"The reference's settings: {source.settings}. {source.caveat}".strip()


def _shared_seeds(runs: Sequence[Run], reference: Curves) -> Iterator[str]:
    shared = [run.seed for run in runs if run.record and run.seed in {theirs.seed for theirs in reference.runs}]
    if shared:
        yield f"The reference has the same seeds ({listed(shared)}), so the two sides are not independent."


def _task_with_version(curve: Curve) -> str:
    if isinstance(curve, Run) and curve.record and curve.env in CORRECTED_GYM_TASKS:
        return f"{curve.env} (-v5 with the -v2 rewards)"
    return f"{curve.env} (version not stated)" if curve.env == curve.task else curve.env


def _physics(ours: Run, theirs: Curve) -> Iterator[str]:
    mine, wanted = ours.protocol.physics, theirs.protocol.physics
    alike = mine == wanted or {mine, wanted} <= suite_of(ours.task).equivalent_physics
    if wanted is None or alike:
        return
    if mine is None:
        yield f"Physics: {wanted} in the reference, not stated for the runs. Later MuJoCo releases simulate otherwise."
    else:
        advice = f" To match it, set env.physics={wanted}." if suite_of(ours.task).has_old_physics else ""
        yield f"Physics: {mine} in the runs, {wanted} in the reference.{advice}"


def _rules(ours: Run, theirs: Curve) -> Iterator[str]:
    mine, wanted = ours.protocol.rules, theirs.protocol.rules
    if wanted in (None, mine):
        return
    if mine is None:
        yield f"Protocol: {wanted} in the reference, not stated for the runs. Codebases differ on this task."
    else:
        yield f"Protocol: {mine} in the runs, {wanted} in the reference. To match it, set env.protocol={wanted}."


def _version(ours: Run, theirs: Curve) -> Iterator[str]:
    mine, wanted = ours.protocol.version, theirs.protocol.version
    if wanted in (None, mine):
        return
    if mine is None:
        yield f"Version: {wanted} in the reference, not stated for the runs. Several algorithms share this name."
    else:
        yield f"Version: {mine} in the runs, {wanted} in the reference. These are different algorithms under one name."


def _settings(ours: Run, reference: Curves) -> Iterator[str]:
    theirs = reference.runs[0] if reference.runs else None
    if theirs and ours.settings and theirs.settings and ours.method == theirs.method:
        yield from _differing(ours.settings, theirs.settings, list(ours.settings))
    elif theirs and ours.record and theirs.record:
        # Two algorithms' settings of one name need not mean the same, unless one is a variant with all of the other's.
        is_variant = ours.settings.keys() >= theirs.settings.keys() - {"code"}
        keys = [key for key in ours.settings if is_variant or key.startswith("env.") or key in ("algorithm", "obs")]
        yield from _differing(ours.settings, theirs.settings, keys)
    else:
        yield from _departures("The runs depart", ours)
        if theirs:
            yield from _departures("The reference departs", theirs)


def _differing(ours: Mapping[str, Any], theirs: Mapping[str, Any], keys: Sequence[str]) -> Iterator[str]:
    pairs = [f"{key} {ours[key]} against {theirs[key]}" for key in keys if theirs.get(key, ours[key]) != ours[key]]
    if pairs:
        yield f"Settings that differ: {listed(pairs, 12)}."


def _departures(subject: str, run: Run) -> Iterator[str]:
    if run.departures:
        departures = listed((f"{key}={value}" for key, value in run.departures.items()), 12)
        yield f"{subject} from the paper's settings for {run.method}: {departures}."
