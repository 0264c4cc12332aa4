import re
from html.parser import HTMLParser

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

import mbbench
from mbbench import InputError
from mbbench.analysis.output import tables
from mbbench.analysis.published import catalogue

AWKWARD = r"_<b>x</b> $\oops$ 50% | *a* [l](u) &"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def two_by_two(learner):
    return pd.concat(
        learner([0] * 3, algo=algo, env=env, steps=[0, 500, 1000]).assign(**{"return": lambda p, t=top: t + p["seed"]})
        for algo, top in (("mbpo", 800), (AWKWARD, 400))
        for env in ("hopper_hop", "pendulum_swingup")
    )


def test_the_score_is_the_mean_of_the_last_fifth_of_the_shared_steps(write_run, tmp_path):
    for seed in range(3):
        write_run(np.arange(11) * 100 + seed, seed=seed)
        write_run(np.arange(21) * 10 + seed - 1, seed=seed, algo="sac")
    write_run([5, 5], seed=3, steps=10_000, state="failed")
    write_run([5, 5], algo="redq", steps=10_000, state="failed")
    table = mbbench.compare(tmp_path).tables["tasks"].set_index("algo")
    assert table.loc["mbpo", ["seeds", "scored_from", "scored_to", "mean"]].tolist() == [
        4,
        8000,
        10_000,
        (3 * 901 + 19.8) / 4,
    ]
    assert table.loc["sac", "iqm"] == 90
    assert table["note"].tolist() == [
        "1 failed and padded with random play; without those the mean is 901",
        "1 failed and padded with random play",
        "goes on to step 20k, with a mean of 180 over its last 20%",
    ]


@pytest.mark.parametrize(
    ("finished", "state", "seeds", "end"), [(1, "failed", 5, 3000), (3, "running", 7, 3000), (2, "running", 6, 1000)]
)
def test_a_majority_of_short_runs_does_not_hide_the_finished_ones(write_run, tmp_path, finished, state, seeds, end):
    for seed in range(finished):
        write_run([1, 2, 3, 4], seed=seed)
    for seed in range(finished, finished + 4):
        write_run([1, 2], seed=seed, steps=3000, state=state)
    assert mbbench.compare(tmp_path).tables["tasks"].loc[0, ["seeds", "scored_to"]].tolist() == [seeds, end]


def test_summaries_across_tasks_are_normalised_as_stated_and_repeat_exactly(two_by_two):
    comparison = mbbench.compare(two_by_two)
    assert catalogue.random_return("hopper_hop") == catalogue.random_return("pendulum_swingup") == 0
    assert comparison.tables["aggregate"]["iqm"].tolist() == pytest.approx([0.801, 0.401])
    assert comparison.tables["improvement"]["probability"].tolist() == pytest.approx([1])
    assert "0 is random play" in str(comparison)
    shuffled = two_by_two.sort_values(["algo", "seed"], ascending=False, kind="stable")
    pd.testing.assert_frame_equal(mbbench.compare(shuffled).tables["aggregate"], comparison.tables["aggregate"])


def test_figures_show_seeds_and_keep_one_colour_per_algorithm(two_by_two):
    settings = dict(mpl.rcParams)
    figures = mbbench.compare(two_by_two.assign(wall_time=two_by_two["env_step"])).figures()
    assert set(figures) == {"curves", "wall_clock", "aggregate", "profiles", "efficiency", "improvement"}
    lined = ("curves", "wall_clock", "profiles", "efficiency")
    assert {tuple(mpl.colors.to_hex(line.get_color()) for line in figures[n].axes[0].lines) for n in lined} == {
        ("#0072b2", "#d55e00")
    }
    assert [len(seeds.get_segments()) for seeds in figures["curves"].axes[0].collections[:2]] == [3, 3]
    assert [text.get_text() for text in figures["curves"].legends[0].get_texts()] == ["mbpo", AWKWARD]
    assert dict(mpl.rcParams) == settings


def test_against_time_fast_and_slow_seeds_all_count(learner):
    points = learner([100, 200, 600], steps=[0, 1_000_000])
    points["wall_time"] = points["env_step"] * (points["seed"] + 1) / 100_000
    (mean,) = mbbench.compare(points).figures()["wall_clock"].axes[0].lines
    assert mean.get_xydata()[-1] == pytest.approx([20, 300])


def test_compare_writes_every_format(two_by_two, tmp_path, command):
    two_by_two.to_csv(tmp_path / "points.csv")
    status, printed, _ = command("compare", tmp_path / "points.csv", "--out", tmp_path / "out")
    assert status == 0
    assert max(map(len, printed.splitlines())) <= 100
    for name in ("curves", "aggregate", "profiles", "efficiency", "improvement"):
        for kind, start in (("png", b"\x89PNG"), ("pdf", b"%PDF"), ("svg", b"<?xml")):
            assert (tmp_path / "out" / f"{name}.{kind}").read_bytes().startswith(start)
    assert "801 [799, 803]" in (tmp_path / "out" / "tasks.md").read_text()
    assert r"0.80 {[}0.80, 0.80{]}" in (tmp_path / "out" / "aggregate.tex").read_text()
    assert pd.read_csv(tmp_path / "out" / "tasks.csv")["mean"].tolist() == [801, 401, 801, 401]


def test_labels_stay_text_in_tables():
    page = Page(MarkdownIt("commonmark").enable("table").render(tables.markdown([["label"], [AWKWARD]])))
    assert page.text.split("label")[1].strip() == AWKWARD
    assert tables.latex([["a_b"], [r"[x] \input{y} 5% $&#~^ -3"]]).splitlines()[2:5:2] == [
        r"a\_b \\",
        r"{[}x{]} \textbackslash{}input\{y\} 5\% \$\&\#\textasciitilde{}\textasciicircum{} $-$3 \\",
    ]
    table = pd.DataFrame({"=h": ["=1+1", "@x", "-a", "+1", "-1"], "n": -2})
    assert tables.csv(table).split() == ["'=h,n", "'=1+1,-2", "'@x,-2", "'-a,-2", "'+1,-2", "-1,-2"]


def test_a_metric_is_plotted_but_not_normalised(write_run, tmp_path):
    for task in ("Hopper", "Ant"):
        write_run([1, 2], task=task, metrics="env_step,wall_time,alpha\n10,1,0.002\n20,2,0.002\n")
    comparison = mbbench.compare(tmp_path, y="alpha")
    assert list(comparison.tables) == ["tasks"]
    assert "0.00200" in str(comparison)
    assert comparison.learning_curves().axes[0].get_ylabel() == "alpha"
    for refused in (mbbench.validate, mbbench.compare):
        with pytest.raises(InputError, match="--y alpha"):
            refused(tmp_path, "sac", y="alpha")


def test_published_curves_keep_their_own_labels(reference, learner):
    table = mbbench.compare(
        learner([3000, 3100, 3200], algo="sac", env="Hopper"), ["sac", "sac:nnabla", "mbpo"]
    ).tables["tasks"]
    assert table["algo"].tolist() == ["sac", "sac:simbav2", "sac:nnabla", "mbpo:authors"]
    assert table["mean_low"].notna().tolist() == [True, True, True, False]


def test_the_report_is_one_offline_page_in_which_labels_stay_text(write_run, learner, tmp_path):
    for seed, task in np.ndindex(3, 2):
        segments = [{"commit": "0123abc", "packages": {"torch": "2.13.0"}}]
        write_run([900 + seed] * 101, label=AWKWARD, seed=seed, task=("Hopper", "Ant")[task], segments=segments)
    theirs = [learner([900, 910, 920], env=env) for env in ("Hopper", "Ant")]
    html = mbbench.report(tmp_path / "runs", tmp_path / "new" / "page.html", against=theirs).read_text()
    page = Page(html)
    for expected in (AWKWARD, "reproduced", "real_ratio", "0123abc", "packages.torch"):
        assert expected in page.text
    assert not {"b", "script", "link"} & {tag for tag, _ in page.tags}
    addresses = [value for _, attributes in page.tags for key, value in attributes.items() if key in ("src", "href")]
    assert all(re.match("#|data:image/png", address) for address in addresses)
    assert sum(tag == "img" for tag, _ in page.tags) == 6


def test_a_report_says_when_published_curves_cannot_be_had(write_run, tmp_path, command):
    status, printed, _ = command("report", write_run([1, 2]), "--out", tmp_path / "page.html")
    assert (status, printed.strip()) == (0, str(tmp_path / "page.html"))
    assert "mbbench fetch --to DIR" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["curves", "nowhere"], "nowhere does not exist"),
        (["curves", "empty"], "found no runs or logs in empty"),
        (["curves", "runs", "--algo", "mpbo"], "Did you mean 'mbpo'"),
        (["curves", "runs", "--step-scale", "0"], "above 0"),
        (["compare", "runs", "--out", "data.csv"], "cannot write data.csv"),
        (["report", "runs", "--out", "data.csv"], "must end in .html"),
    ],
)
def test_bad_input_gets_a_line_and_costs_no_file(write_run, tmp_path, monkeypatch, command, arguments, message):
    write_run([1, 2])
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    (tmp_path / "data.csv").write_text("precious")
    status, _, complaint = command(*arguments)
    assert (status, (tmp_path / "data.csv").read_text()) == (2, "precious")
    assert message in complaint


def on_two_tasks(learner, ceilings, algo):
    return pd.concat(learner(ceilings, algo=algo, env=env) for env in ("hopper_hop", "pendulum_swingup"))


def test_lost_seeds_neither_flatter_an_algorithm_nor_its_rival(learner):
    steady = on_two_tasks(learner, np.linspace(700, 800, 10), "steady")
    fragile = on_two_tasks(learner, np.linspace(900, 1000, 10), "fragile")
    fragile = fragile[(fragile["seed"] < 3) | (fragile["env_step"] <= 30_000)]
    comparison = mbbench.compare([steady, fragile])
    row = comparison.tables["tasks"].set_index("algo").loc["fragile"].iloc[0]
    assert (row["seeds"], row["scored_to"]) == (10, 100_000)
    assert row["mean_low"] < row["mean"] < 300 < 900 < row["mean_high"]
    aggregate = comparison.tables["aggregate"].set_index("algo").loc["fragile"]
    assert aggregate["mean"] < 0.3 < 0.9 < aggregate["mean_high"]
    assert not comparison.tables["improvement"].loc[0, "low"] > 0.5
    assert "14 lost seeds padded with random play" in comparison.normalisation
    assert comparison.learning_curves().axes[0].texts[0].get_text() == "7 incomplete seeds not in the mean"


def test_one_late_log_does_not_move_everyones_scored_steps(learner):
    points = learner([900, 950, 1000, 1050])
    table = mbbench.compare(points[(points["seed"] > 0) | (points["env_step"] >= 99_000)]).tables["tasks"]
    assert table.loc[0, ["seeds", "scored_from"]].tolist() == [4, 80_000]


def test_two_seeds_get_no_interval_of_zero_width(learner):
    flat = [learner([0, 0], algo=a, env=e, floor=top) for a, top in (("a", 900), ("b", 100)) for e in ("Ant", "Hopper")]
    for name, table in mbbench.compare(flat).tables.items():
        assert table.filter(regex="low$|high$").isna().all(axis=None), name


def test_every_output_names_the_seeds_that_were_left_out(learner, tmp_path, command):
    pd.concat(on_two_tasks(learner, [700, 800, 900, 10], algo) for algo in "ab").to_csv(tmp_path / "points.csv")
    status, printed, _ = command("compare", "points.csv", "--leave-out", "a/hopper_hop/3", "--out", "out")
    assert (status, "seed 3 is left out by name" in printed) == (0, True)
    for file in (tmp_path / "out").iterdir():
        if file.suffix in (".csv", ".md", ".tex", ".svg"):
            assert re.search("left.out", file.read_text(), re.IGNORECASE), file.name
    page = mbbench.report("points.csv", "page.html", leave_out="a/hopper_hop/3").read_text()
    assert "Left out by name: a/hopper_hop/3" in page
