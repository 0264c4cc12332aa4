"""Missing or doubtful data never earns a pass.

The tricks are played on ten seeds: those of a published source where it is at hand, and made-up ones everywhere.
"""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import mbbench
from mbbench import InputError
from mbbench.analysis.core.data import Curves
from mbbench.analysis.loading.screening import without_copies
from mbbench.analysis.published import catalogue
from mbbench.analysis.published.library import Library

END = 1_000_000
few_examples = settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])


def made_up(first_seed, top=3000, pace=100_000):
    steps, frames = np.arange(0, END + 1, 10_000), []
    for seed in range(10):
        noise = np.random.default_rng(first_seed + seed).normal(1, 0.04, len(steps))
        returns = 20 + top * (1 - np.exp(-steps / pace)) * noise
        frames.append(
            pd.DataFrame({"algo": "sac", "env": "Hopper", "seed": seed, "env_step": steps, "return": returns})
        )
    return pd.concat(frames, ignore_index=True)


@cache
def published(label, task):
    points = Library().curves(catalogue.named(label)[0], task).points()
    points = points[points["env_step"] <= END + 10_000]
    return points.assign(algo="sac", env="Hopper", seed=pd.factorize(points["seed"])[0]).reset_index(drop=True)


@pytest.fixture(params=["made up", "published"])
def sides(request):
    """A sound port's points, and the reference's."""
    if request.param == "made up":
        return made_up(0), made_up(10)
    request.getfixturevalue("reference")
    return published("sac:tianshou", "Hopper"), published("sac:tianshou", "Hopper")


def judged(points, against, **options):
    return mbbench.validate(points, against=against, **options)


def scaled(points, share):
    return points.assign(**{"return": 20 + share * (points["return"] - 20)})


def slowed(points):
    """It gets as far as the sound port, but only in the last third of the steps."""
    return scaled(points, (points["env_step"] / (0.7 * END)).clip(upper=1) ** 2)


def test_the_sound_port_passes_and_the_slow_one_does_not(sides):
    assert judged(*sides).verdict == "reproduced"
    assert judged(slowed(sides[0]), sides[1]).verdict == "falls-short"


def logged_as(form, points, gone):
    """Writes the points with no return in the rows that are `gone`."""
    returns = points["return"].astype(object)
    if form == "no rows":
        points[~gone].to_csv("port.csv", index=False)
    elif form == "json":
        rows = points.assign(**{"return": returns.mask(gone, None)}).to_dict("records")
        Path("port.csv").write_text("".join(json.dumps(row) + "\n" for row in rows))
    elif form == "wide":
        wide = points.assign(**{"return": returns.mask(gone, "nan")}).pivot(index="env_step", columns="seed")["return"]
        wide.add_prefix("sac_seed").to_csv("port.csv")
    else:
        first_row_too = (points["env_step"] == points["env_step"].min()) & (form == "nan in the first row too")
        cell = "" if form == "empty" else "nan"
        points.assign(**{"return": returns.mask(gone | first_row_too, cell)}).to_csv("port.csv", index=False)
    return "port.csv"


@pytest.mark.parametrize("form", ["no rows", "empty", "json", "wide", "nan", "nan in the first row too"])
@few_examples
@given(seeds=st.sets(st.integers(0, 9), min_size=4, max_size=9), stop=st.integers(0, int(0.8 * END)))
def test_seeds_that_die_never_leave_the_survivors_to_pass(sides, form, seeds, stop):
    ours, theirs = sides
    gone = ours["seed"].isin(seeds) & (ours["env_step"] > stop + 20_000)
    validation = judged(logged_as(form, ours, gone), theirs, env="Hopper")
    # Where the log does not show that they diverged, they are not held against the port either.
    assert validation.verdict in (("inconclusive", "falls-short") if form.startswith("nan") else ("inconclusive",))


@pytest.mark.parametrize("form", ["empty", "json", "wide", "nan"])
def test_seeds_that_all_die_together_do_not_pass_on_the_steps_before(sides, form):
    ours, theirs = sides
    assert judged(logged_as(form, ours, ours["env_step"] > END / 2), theirs, env="Hopper").verdict != "reproduced"


@pytest.mark.parametrize(("state", "lost"), [("failed", 7), ("failed", 10), ("interrupted", 4), ("running", 10)])
def test_runs_that_stop_say_what_to_finish(write_run, state, lost):
    for seed, points in made_up(0).groupby("seed"):
        returns = points["return"].tolist()[: 31 if seed < lost else None]
        write_run(returns, every=10_000, seed=int(seed), steps=END, state=state if seed < lost else "finished")
    (task,) = judged("runs", made_up(10)).tasks
    assert (task.verdict, len(task.lost), task.lost["0"]) == ("inconclusive", lost, "stops at step 300k")
    assert "Finish seeds 0, 1, 2, 3" in task.reason
    assert "--up-to 300000" in task.reason
    assert "reproduced up to step 300k, 30% of the reference" in str(judged("runs", made_up(10), up_to=300_000))


def test_one_lost_seed_does_not_keep_a_clearly_sound_port_from_passing():
    ours = made_up(0)
    (task,) = judged(ours[(ours["seed"] > 0) | (ours["env_step"] < 0.96 * END)], made_up(10)).tasks
    assert (task.verdict, list(task.lost), task.seeds) == ("reproduced", ["0"], 9)
    # Only the missing steps count as random play, so the reason must not claim that the whole seed does.
    assert task.reason.endswith("even with the lost seeds padded with random play.")
    assert task.statistics[0].ratio_at_worst > 0.95 * task.statistics[0].ratio


@few_examples
@given(seeds=st.sets(st.integers(0, 9), min_size=1), first=st.integers(0, END - 20_000), length=st.integers(0, END))
def test_no_rows_can_be_withheld_to_make_a_slow_learner_pass(sides, seeds, first, length):
    ours = slowed(sides[0])
    gone = ours["seed"].isin(seeds) & ours["env_step"].between(first, min(first + length, END - 20_000))
    assert judged(ours[~gone], sides[1]).verdict != "reproduced"


@pytest.mark.parametrize("side", ["one log", "all logs", "all but the first row", "one of the reference's"])
@pytest.mark.parametrize("start", [800_000, 980_000])
def test_the_learning_phase_cannot_be_skipped(sides, side, start):
    ours, theirs = slowed(sides[0]), sides[1]
    late = ours["env_step"] >= start
    if side == "one of the reference's":
        theirs = theirs[(theirs["env_step"] >= start) | (theirs["seed"] > 0)]
    else:
        also = {"one log": ours["seed"] > 0, "all but the first row": ours["env_step"] == ours["env_step"].min()}
        ours = ours[late | also.get(side, False)]
    assert judged(ours, theirs).verdict == ("inconclusive" if side.startswith("all") else "falls-short")


DISGUISES = {
    "exact": lambda returns, seed: returns,
    "rounded": lambda returns, seed: returns.round(seed),
    "three digits": lambda returns, seed: returns.map(lambda value: float(f"{value:.{seed + 3}g}")),
    "scaled": lambda returns, seed: returns * (1 + seed / 100) + seed,
    "jittered": lambda returns, seed: returns + np.random.default_rng(seed).normal(0, 2, len(returns)),
    "thinned": lambda returns, seed: returns[:: 1 + seed % 2],
}


@pytest.mark.parametrize("disguise", DISGUISES)
def test_copies_of_one_seed_count_once(sides, disguise):
    ours, theirs = sides
    best = ours[ours["seed"] == ours.groupby("seed")["return"].mean().idxmax()]
    copies = [best.assign(seed=n, **{"return": DISGUISES[disguise](best["return"], n)}).dropna() for n in range(5)]
    (task,) = judged(pd.concat(copies), theirs).tasks
    assert (task.verdict, task.seeds) == ("inconclusive", 1)
    assert sum("a copy of seed" in state for state in task.seed_states.values()) == 4


def test_rounded_copies_of_a_short_curve_count_once():
    short = made_up(0).query("seed == 0 and env_step % 100_000 == 0")
    copies = pd.concat(short.assign(seed=seed).round({"return": seed}) for seed in range(4))
    assert judged(copies, made_up(10)).tasks[0].seeds == 1


def test_no_published_seed_is_taken_for_a_copy(reference):
    library = Library()
    entries = [entry for candidates in catalogue.references().values() for entry in candidates]
    everything = sum((library.curves(entry, task) for entry in entries for task in entry.tasks), Curves())
    assert len(everything.runs) > 1000
    assert [one.name for one in without_copies(everything).set_aside] == []


def test_ppos_best_seed_and_another_tasks_curves_do_not_pass_for_sac(reference):
    ppo = published("ppo:tianshou", "Hopper")
    best = ppo[ppo["seed"] == ppo.groupby("seed")["return"].mean().idxmax()]
    for offered in (pd.concat(best.assign(seed=seed) for seed in range(5)), published("sac:tianshou", "HalfCheetah")):
        assert mbbench.validate(offered, "sac").verdict == "inconclusive"


@pytest.mark.parametrize(
    ("doubt", "change"),
    [
        ("far-above", lambda points: 3 * points["return"]),
        ("far-above", lambda points: 1e9),
        ("far-above", lambda points: points["return"].clip(lower=2500)),
        ("best-so-far", lambda points: points.groupby("seed")["return"].cummax()),
    ],
    ids=["tripled", "constant", "trained beforehand", "best so far"],
)
def test_a_doubt_keeps_runs_from_passing_until_it_is_accepted(sides, doubt, change):
    ours = sides[0].assign(**{"return": change})
    held_back, accepted = judged(ours, sides[1]), judged(ours, sides[1], accept=doubt)
    assert (held_back.verdict, f"--accept {doubt}" in held_back.tasks[0].reason) == ("inconclusive", True)
    assert (accepted.verdict, f"reproduced, with {doubt} accepted" in str(accepted)) == ("reproduced", True)


@pytest.mark.parametrize("record", [{"env": {"time_limit": 2000}}, {"start": {"replay": "sac/Hopper/seed-0@1"}}])
def test_runs_under_easier_conditions_do_not_pass(write_run, record):
    for label, first_seed, changes in (("ours", 0, record), ("theirs", 10, {})):
        for seed, points in made_up(first_seed).groupby("seed"):
            write_run(points["return"].tolist(), every=10_000, seed=int(seed), label=label, **changes)
    (task,) = judged("runs/ours", "runs/theirs").tasks
    assert (task.verdict, list(task.doubts)) == ("inconclusive", ["other-conditions"])


def on_tasks(*by_task):
    tasks = ("Hopper", "Walker2d", "Humanoid", "Reacher", "InvertedPendulum")
    return pd.concat(points.assign(env=task) for points, task in zip(by_task, tasks, strict=False))


@pytest.mark.parametrize(
    "last",
    [
        lambda points: points[(points["seed"] < 3) | (points["env_step"] < END / 10)],
        lambda points: scaled(points, 3),
        lambda points: scaled(points, 0.1)[points["env_step"] <= 10_000],
        lambda points: points.assign(**{"return": points["return"].where(points["env_step"] < 0)}),
    ],
    ids=["lost seeds", "far above", "cut off before the reference learns", "diverged at once"],
)
def test_sound_tasks_do_not_carry_one_that_is_missing_or_doubtful(last):
    theirs = on_tasks(made_up(10), made_up(20), made_up(30, pace=5_000_000))
    sound = [made_up(0), made_up(40), made_up(50, pace=5_000_000)]
    assert judged(on_tasks(*sound), theirs).verdict == "reproduced"
    assert judged(on_tasks(*sound[:2], last(sound[2])), theirs).verdict != "reproduced"


def test_a_seed_left_out_by_name_is_in_every_output(command):
    ours = made_up(0)
    ours[(ours["seed"] > 3) | (ours["env_step"] < END / 2)].to_csv("ours.csv")
    made_up(10).to_csv("theirs.csv")
    line = ["validate", "ours.csv", "--against", "theirs.csv"]
    flags = [word for name in ("0", "Hopper/1", "sac/2", "sac/Hopper/3") for word in ("--leave-out", name)]
    assert command(*line)[0] == 3
    status, printed, _ = command(*line, *flags)
    assert (status, printed.splitlines()[-1]) == (0, "Verdict for sac: reproduced, with 4 seeds left out by name")
    document = json.loads(command(*line, *flags, "--json")[1])
    assert document["left_out"] == [f"sac/Hopper/{seed}" for seed in range(4)]
    assert (document["tasks"][0]["seed_states"]["0"], document["tasks"][0]["reference_seeds"]) == (
        "left out by name",
        10,
    )


def test_a_verdict_on_part_of_the_curve_says_so_and_can_be_refused():
    early = made_up(0, pace=10_000).query("env_step <= 30_000")
    validation = judged(early, made_up(10, pace=10_000))
    assert str(validation).endswith("Verdict for sac: reproduced up to step 30k, 3.0% of the reference")
    assert judged(early, made_up(10, pace=10_000), min_coverage=0.5).verdict == "inconclusive"
    assert str(judged(made_up(0), made_up(10), min_coverage=1)).endswith("Verdict for sac: reproduced")


@pytest.mark.parametrize("options", [{"min_coverage": 50}, {"up_to": 0}, {"up_to": np.nan}, {"accept": "everything"}])
def test_bad_terms_are_refused(options):
    with pytest.raises(InputError, match=f"--{next(iter(options)).replace('_', '-')}"):
        judged(made_up(0), made_up(10), **options)
