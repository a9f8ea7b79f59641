import pytest

from scripts.figure_renderers.markdown import fill_placeholder

PLACEHOLDER = "<!-- figure: a -->\nold\n<!-- /figure -->"


def test_placeholder_replacement_is_idempotent():
    updated = fill_placeholder(f"before\n{PLACEHOLDER}\nafter", "a", r"new \1")
    assert updated == "before\n<!-- figure: a -->\nnew \\1\n<!-- /figure -->\nafter"
    assert fill_placeholder(updated, "a", r"new \1") == updated


@pytest.mark.parametrize(
    "page",
    ["nothing", PLACEHOLDER * 2, "<!-- figure: a -->\nopen\n" + PLACEHOLDER.replace(": a", ": b")],
)
def test_missing_or_duplicate_placeholder_exits(page):
    with pytest.raises(SystemExit, match="exactly one placeholder"):
        fill_placeholder(page, "a", "new")
