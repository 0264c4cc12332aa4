import re

from mbbench.analysis.summary import summarise


def test_every_kind_of_run_is_counted(write_run, tmp_path):
    folders = [write_run([10, 500, 1000, 1000, 1000, 1000], task="InvertedPendulum", seed=seed) for seed in range(3)]
    folders.append(write_run([10, 40], task="InvertedPendulum", seed=3, state="failed", steps=5000))
    folders.append(write_run([], task="InvertedPendulum", seed=4, state="queued", steps=5000))
    folders.append(write_run([], task="Reacher", algo="sac", state="failed", steps=5000))
    printed = summarise(folders, tmp_path / "out")
    fates = (
        "1 failed and padded with random play, 1 unfinished and padded with random play; without those the mean is 1000"
    )
    assert fates in " ".join(printed.split())
    assert "sac on Reacher: 1 failed and left out" in printed
    assert next((tmp_path / "out").glob("*.png")).read_bytes().startswith(b"\x89PNG")


def test_it_finishes_offline_with_long_labels_one_seed_and_a_damaged_run(write_run, tmp_path):
    folders = [write_run([10, 20], label="mbpo-" + "x" * 70), write_run([10], algo="sac", state="diverged", steps=9000)]
    folders.append(tmp_path / "no-run")
    printed = summarise(folders, tmp_path)
    said = " ".join(printed.split())
    for part in ("could not be had", "mbbench fetch --to DIR", "1 diverged", "Left out:"):
        assert part in said
    assert "[" not in printed
    assert max(len(line) for line in printed.splitlines() if str(tmp_path) not in line) <= 100


def test_it_gives_a_verdict_or_shows_published_sac(reference, write_run, tmp_path):
    folders = [write_run([20 + seed] * 60, seed=seed) for seed in range(3)]
    folders.append(write_run([-40, -5], task="Reacher"))
    printed = summarise(folders, tmp_path)
    assert re.search("Hopper .* mbpo:authors: falls short", printed)
    assert re.search("Reacher .* no reference", printed)
    assert "the plot shows published SAC: sac:nnabla on Reacher" in printed


def test_a_short_algorithm_does_not_hide_where_a_long_one_got_to(write_run, tmp_path):
    folders = [write_run([0, 10, 20], algo="pets"), write_run([0, 10, 20, 30, 700, 900], algo="sac")]
    summary = summarise(folders, tmp_path)
    assert "over steps 1.6k to 2k" in summary
    assert "sac: goes on to step 5k, with a mean of 800 over its last 20%" in summary
    assert "pets: goes on" not in summary
