import re

import pytest

from docs.generate import DOCS, PAGES, WITH_VERSION, with_version
from rocm_exporter import __version__

ALL_PAGES = [*DOCS.parent.glob("*.md"), *DOCS.glob("*.md")]
SETTINGS_PAGE = PAGES["configuration.md"]()


@pytest.mark.parametrize("name", PAGES)
def test_a_generated_page_has_not_drifted(name):
    assert (DOCS / name).read_text() == PAGES[name](), "run `make docs`"


@pytest.mark.parametrize("name", WITH_VERSION)
def test_a_new_version_reaches_every_copy_of_it(name, monkeypatch):
    monkeypatch.setattr("docs.generate.__version__", "9.8.7")
    assert "9.8.7" in with_version(name)
    assert __version__ not in with_version(name)


@pytest.mark.parametrize("page", ALL_PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


@pytest.mark.parametrize(
    ("key", "allowed", "default"),
    [
        ("interval", "duration, `0.01s` to `1h`", "`5s`"),
        ("health.event_seconds", "duration, above `0s` and up to `30d`", "`10m`"),
        ("health.throttled_ratio", "number, `0` to `1`", "`0.1`"),
        ("health.deferred_errors", "whole number, `0` or more", "`0`"),
        ("container_labels", "list of up to 64", ""),
        ("log_format", "`text` or `json`", "`text`"),
        ("node_condition", "`true` or `false`", "`false`"),
        ("url", "text", ""),
    ],
)
def test_a_setting_is_listed_with_its_type_and_range(key, allowed, default):
    (row,) = re.findall(rf"^\| `{key}`.*", SETTINGS_PAGE.partition("## Sampling")[2], re.MULTILINE)
    assert row.split(" | ")[1:3] == [allowed, default]
