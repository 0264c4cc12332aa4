import runpy

from helpers import ROOT


def test_the_table_of_results_is_what_its_files_give(reference):
    table = runpy.run_path(str(ROOT / "results" / "table.py"))["table"]()
    assert f"<!-- table.py -->\n{table}\n" in (ROOT / "results" / "README.md").read_text()
