"""Running mypy as a user would, and reading what it says."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
CASES = Path(__file__).parent / "cases"


class Report(NamedTuple):
    file: str
    line: int
    message: str
    code: str


def configure(folder, plugins="typednn.mypy_plugin"):
    (folder / "mypy.ini").write_text(f"[mypy]\nstrict = True\nplugins = {plugins}\n")


def run(folder, *arguments, tool="mypy", source=ROOT, python=sys.executable, env=()):
    """Every error that `tool` reports in `folder`, with typednn taken from `source`."""
    path = os.pathsep.join(filter(None, [str(source), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [python, "-m", tool, *map(str, arguments)],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": path, **dict(env)},
        capture_output=True,
        text=True,
        check=False,
    )
    found = re.findall(r"^(.+?):(\d+): error: (.*)  \[([\w-]+)\]$", done.stdout, re.MULTILINE)
    assert done.returncode == bool(found), done.stdout + done.stderr
    return [Report(Path(file).name, int(line), text, code) for file, line, text, code in found]


def planted(path):
    """The part of a message that each `# E:` comment expects, by line."""
    lines = enumerate(path.read_text().splitlines(), 1)
    return {number: line.partition("# E: ")[2] for number, line in lines if "# E: " in line}
