"""The docs agree with the code."""

import re
import runpy
import subprocess
import sys

from support import ROOT, mgi


def test_the_readmes_kernel_is_the_example_that_is_compiled():
    kernel = re.search(r"```cuda\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    assert "__global__" in kernel
    assert kernel in (ROOT / "examples/sum_by_key.cu").read_text()


def test_the_tutorials_code_is_the_example_that_is_compiled():
    sources = "".join(path.read_text() for path in (ROOT / "examples/tutorial").iterdir())
    blocks = re.findall(r"```c(?:uda)?\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S)
    assert blocks and [block for block in blocks if block not in sources] == []


def test_the_api_reference_is_current_and_has_every_export():
    page = (ROOT / "docs/api.md").read_text()
    script = [sys.executable, ROOT / "scripts/api_reference.py"]
    assert subprocess.check_output(script, text=True) == page
    exports = re.findall(r"mgi_\w+", (ROOT / "src/exports.map").read_text())
    assert set(exports) <= set(re.findall(r"^\| `(\w+)`", page, re.MULTILINE))


def test_the_charts_show_the_performance_pages_tables():
    charts = runpy.run_path(str(ROOT / "scripts/charts.py"))["charts"]()
    assert charts
    assert {path: path.read_text() for path in (ROOT / "docs/charts").iterdir()} == charts


def test_the_settings_page_has_the_librarys_table():
    assert mgi("config", "--markdown").stdout in (ROOT / "docs/settings.md").read_text()


def test_links_in_the_docs_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)", prose):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name} links to {target}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, f"{page.name} links to {target}#{anchor}"
