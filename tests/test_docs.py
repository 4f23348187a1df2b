import re
import shutil

import nbformat
import pytest
from nbclient import NotebookClient

from rasters import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    code
    for page in PAGES
    for code in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
]


@pytest.mark.parametrize("code", EXAMPLES, ids=range(len(EXAMPLES)))
def test_python_examples_run(code, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples", tmp_path / "examples"))
    exec(code, names := {})
    if "history" in names:
        water = [date.water_m2 / 28.5**2 for date in names["history"].dates]
    elif "change" in names:
        water = [names["change"].pixels["kept"]]
    else:
        water = [int((names["mask"] == 1).sum())]
    assert all(17_000 < pixels < 20_000 for pixels in water)


def test_the_notebook_runs_and_its_array_and_file_agree():
    notebook = nbformat.read(ROOT / "examples/notebook.ipynb", as_version=4)
    NotebookClient(notebook).execute(cwd=ROOT / "examples")
    in_array, in_file = re.findall(r"\d+", notebook.cells[-1].outputs[0].text)
    assert int(in_array) == int(in_file) > 17_000


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_sections(page):
    for file, section in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if section:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert section in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]
