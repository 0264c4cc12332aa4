import re

import pytest

from mbbench import Sweep
from mbbench.algos.registry import ALGORITHMS, load_algorithm
from mbbench.envs import TASKS

from helpers import ROOT

PAGES = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("results/*.md")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_setting_option_and_task_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    settings = {key for algo in ALGORITHMS for key in load_algorithm(algo).agent_type.config_type.model_fields}
    assert [name for name in [*settings, *TASKS] if f"`{name}`" not in text] == []
    assert [
        key for key in Sweep.model_fields if f"--{key.replace('_', '-')}" not in text and f"`{key}`" not in text
    ] == []
