from mbbench.analysis.summary import summarise


def test_every_kind_of_run_is_counted(write_run, tmp_path):
    folders = [write_run([10, 500, 1000, 1000, 1000, 1000], task="InvertedPendulum", seed=seed) for seed in range(3)]
    folders.append(write_run([10, 40], task="InvertedPendulum", seed=3, state="failed", steps=5000))
    folders.append(write_run([], task="InvertedPendulum", seed=4, state="queued", steps=5000))
    folders.append(write_run([], task="Reacher", algo="sac", state="failed", steps=5000))
    printed = summarise(folders, tmp_path / "out")
    assert "1000 [1000, 1000]" in printed
    assert "1 failed and left out, 1 unfinished and left out" in printed
    assert "Reacher: no run has a curve to score" in printed
    assert next((tmp_path / "out").glob("*.png")).read_bytes().startswith(b"\x89PNG")
