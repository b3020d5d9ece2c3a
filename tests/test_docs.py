import re

import pytest

from tests.helpers import ROOT, snippet


def test_the_ops_example_runs():
    names = {}
    exec(snippet("ops.md", "# The ops"), names)
    assert (names["queries"] >= 0).sum(1).tolist() == [20, 3] * 7


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_shares_of_target_sizes(scenes, monkeypatch):
    monkeypatch.chdir(scenes)
    names = {}
    exec(snippet("vclr-data.md", "## The sizes of the targets"), names)
    assert [share.tolist() for share in names["shares"]] == [[1, 0, 0]] * 2
    assert len(names["both"]) == len(names["truth"]) + 4
