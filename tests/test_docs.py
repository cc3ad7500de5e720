import re
import sys
import types

import pytest

import typednn as tn
from tests.reference import ROOT

BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    monkeypatch.chdir(tmp_path)
    text = page.read_text("utf-8")
    for block in BLOCK.finditer(text):
        # Blank lines in front make a traceback point into the page.
        source = "\n" * text.count("\n", 0, block.start(1)) + block[1]
        exec(compile(source, str(page), "exec"), vars(module))


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"`(\w+)", (ROOT / "docs/api.md").read_text("utf-8"))
    assert set(tn.__all__) <= set(listed)
