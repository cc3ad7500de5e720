"""The plugin among the rest of mypy: its cache, its daemon, other plugins and other versions."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from mypy.plugin import Plugin

from tests.mypy_plugin import harness
from typednn.mypy_plugin import plugin

LIBRARY = """
from typing import Annotated, Final
import numpy as np
import typednn as tn
from typednn import Array, Float

WIDTH: Final = 4

@tn.checked
def project(x: Float[Array, "n 3"]) -> None: ...

@tn.record
class Gate:
    gain: Float[Array, "dim"]

    @staticmethod
    def init(size: Annotated[int, tn.Dim("dim")]) -> "Gate":
        return Gate(np.ones(size if size else 1))

    def forward(self, x: Float[Array, "... dim"], ctx: tn.Context) -> tuple[Array, None]:
        return x, None
"""
PROGRAM = """
import numpy as np
import typednn as tn
from typednn import Array, Float
from library import WIDTH, Gate, project

def calls() -> None:
    project(np.ones((5, 3)))

def builds() -> None:
    tn.sequential(tn.Linear.init(2, WIDTH, rng=0), Gate.init(4))

def always_wrong(x: Float[Array, "a b"]) -> Float[Array, "b a"]:
    return x

tn.forward(Gate(np.ones(2)), np.ones((5, 2)))
"""
CALLS, BUILDS, ALWAYS_WRONG, TOP_LEVEL = 8, 11, 14, 16
# Changes to the library alone, and the lines of the program that each makes wrong.
EDITS = [
    ('"n 3"', '"n 2"', [CALLS]),
    ("Final = 4", "Final = 5", [BUILDS]),
    ('"... dim"', '"dim _"', [TOP_LEVEL]),
    ('Dim("dim")', 'Dim("other")', []),
    ('gain: Float[Array, "dim"]', 'gain: Float[Array, "... 7"]', [TOP_LEVEL]),
]


def write(folder, library=LIBRARY):
    save(folder / "library.py", library)
    save(folder / "program.py", PROGRAM)


def save(path, text):
    """mypy takes a file for unchanged if it has the same size, and the same time to the second."""
    later = path.stat().st_mtime + 2 if path.exists() else None
    path.write_text(text)
    if later:
        os.utime(path, (later, later))


def wrong_lines(reports):
    assert {(report.file, report.code) for report in reports} <= {("program.py", "shape")}
    return sorted(report.line for report in reports)


def follow_edits(folder, check):
    assert wrong_lines(check()) == [ALWAYS_WRONG]
    for old, new, lines in EDITS:
        save(folder / "library.py", LIBRARY.replace(old, new))
        assert wrong_lines(check()) == sorted([ALWAYS_WRONG, *lines]), new
        save(folder / "library.py", LIBRARY)
        assert wrong_lines(check()) == [ALWAYS_WRONG], new


def test_the_cache_follows_changes_to_annotations_alone(project):
    write(project)
    follow_edits(project, lambda: harness.run(project, "program.py"))


def test_annotations_are_read_back_from_the_cache(project):
    write(project)
    harness.run(project, "program.py")
    save(project / "program.py", PROGRAM.replace("3)))", "4)))").replace("(4))", "(5))"))
    assert wrong_lines(harness.run(project, "program.py")) == [CALLS, BUILDS, ALWAYS_WRONG]


def test_the_daemon_follows_changes(tmp_path):
    harness.configure(tmp_path)
    write(tmp_path)

    def check():
        return harness.run(tmp_path, "run", "--timeout", 60, "--", "program.py", tool="mypy.dmypy")

    try:
        follow_edits(tmp_path, check)
        save(tmp_path / "program.py", PROGRAM.replace("return x", "return x.T"))
        assert check() == []
    finally:
        harness.run(tmp_path, "stop", tool="mypy.dmypy")


def test_parallel_workers(project):
    write(project, LIBRARY.replace("Final = 4", "Final = 5").replace('"... dim"', '"_ _ dim"'))
    reports = harness.run(project, "--num-workers", 2, "program.py")
    assert wrong_lines(reports) == [BUILDS, ALWAYS_WRONG, TOP_LEVEL]


def test_a_report_can_be_ignored_or_turned_off(project):
    write(project)
    save(project / "program.py", PROGRAM.replace("return x", "return x  # type: ignore[shape]"))
    assert harness.run(project, "program.py") == []
    save(project / "program.py", "# mypy: disable-error-code=shape" + PROGRAM)
    assert harness.run(project, "program.py") == []


OTHER_PLUGIN = """
from mypy.plugin import Plugin

def complain(ctx):
    ctx.api.fail("seen", ctx.context)
    return ctx.default_return_type

class Other(Plugin):
    def get_function_hook(self, fullname):
        return complain if fullname == "library.project" else None

def plugin(version):
    return Other
"""


@pytest.mark.parametrize(
    "order", ["typednn.mypy_plugin, other.py", "other.py, typednn.mypy_plugin"]
)
def test_beside_a_plugin_that_hooks_the_same_call(tmp_path, order):
    harness.configure(tmp_path, order)
    write(tmp_path, LIBRARY.replace('"n 3"', '"n 2"'))
    (tmp_path / "other.py").write_text(OTHER_PLUGIN)
    found = {(report.line, report.code) for report in harness.run(tmp_path, "program.py")}
    assert found == {(CALLS, "misc"), (CALLS, "shape"), (ALWAYS_WRONG, "shape")}


def test_from_a_wheel(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=harness.ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site-packages")
    harness.configure(tmp_path)
    write(tmp_path, LIBRARY.replace("Final = 4", "Final = 5"))
    reports = harness.run(tmp_path, "program.py", source=tmp_path / "site-packages")
    assert wrong_lines(reports) == [BUILDS, ALWAYS_WRONG]


@pytest.mark.parametrize("version", ["1.20.2", "2.6.0", "3.0.0+dev.abc"])
def test_under_other_versions_of_mypy_it_warns_and_is_off(version, capsys):
    assert plugin(version) is Plugin
    assert capsys.readouterr().err.startswith("warning: typednn.mypy_plugin is off")


def test_mistakes_in_the_linear_layer_are_caught(project):
    source = (harness.ROOT / "typednn/layers/linear.py").read_text()
    changes = [("@ self.weight.T", "@ self.weight"), ("x.T @ g", "x @ g"), ("axis=0", "axis=1")]
    for index, (old, new) in enumerate(changes):
        assert source.count(old) == 1
        (project / f"linear{index}.py").write_text(source.replace(old, new))
    shutil.copy(harness.ROOT / "typednn/layers/linear.py", project / "unchanged.py")
    reports = harness.run(project, *project.glob("*.py"))
    assert sorted((report.file, report.code) for report in reports) == [
        (f"linear{index}.py", "shape") for index in range(len(changes))
    ]


def test_the_errors_in_the_manual_are_real(project):
    page = (harness.ROOT / "docs/static-checks.md").read_text()
    program, printed = (page.split(f"```{kind}\n")[1].split("```")[0] for kind in ("py", "text"))
    (project / "train.py").write_text(program)
    reports = harness.run(project, "train.py")
    lines = [f"{r.file}:{r.line}: error: {r.message}  [{r.code}]" for r in reports]
    assert lines == printed.splitlines()


@pytest.mark.parametrize("options", [[], ["--num-workers=2"]], ids=["serial", "parallel"])
def test_files_with_no_other_function_to_check_are_checked(project, options):
    wrong = "tn.sequential(tn.Linear.init(2, 64, rng=0), tn.Linear.init(32, 3, rng=0))"
    bodies = {
        "script.py": f"model = {wrong}",
        "method.py": f"class Net:\n    def __init__(self) -> None:\n        self.model = {wrong}",
    }
    for name, body in bodies.items():
        (project / name).write_text(f"import typednn as tn\n{body}\n")
    for _ in ("checked", "read from the cache"):
        reports = harness.run(project, *options, *bodies)
        assert sorted((r.file, r.code) for r in reports) == [(x, "shape") for x in sorted(bodies)]


def test_the_examples_have_no_wrong_shapes(project):
    with (project / "mypy.ini").open("a") as settings:  # PyTorch takes long to read
        settings.write("[mypy-torch.*,huggingface_hub.*]\n")
        settings.write("follow_imports = skip\nfollow_imports_for_stubs = True\n")
    reports = harness.run(project, *harness.ROOT.glob("examples/*.py"))
    assert [report for report in reports if report.code == "shape"] == []
