"""How much the plugin adds to a mypy run with no cache: `python benchmarks/mypy_overhead.py`."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
TARGETS = {
    # A user's module, which is the plugin's worst case: nearly every line of it has shapes.
    "module": ROOT / "tests/mypy_plugin/cases/wrong_numpy.py",
    "package": ROOT / "typednn",
}


def cold_run(target: Path, plugins: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        settings = f"[mypy]\nstrict = True\nmypy_path = {ROOT / 'stubs'}\nplugins = {plugins}\n"
        Path(folder, "mypy.ini").write_text(settings)
        start = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-m", "mypy", target],
            cwd=folder,
            env={**os.environ, "PYTHONPATH": str(ROOT)},
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode > 1:  # 1 means that it found mistakes
            raise SystemExit(done.stdout + done.stderr)
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", choices=TARGETS)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    for name in [options.target] if options.target else TARGETS:
        pairs = [
            (cold_run(TARGETS[name], ""), cold_run(TARGETS[name], "typednn.mypy_plugin"))
            for _ in range(options.repeats)
        ]
        plain, checked = map(statistics.median, zip(*pairs))
        print(
            f"{name}: {plain:.2f} s, with the plugin {checked:.2f} s ({checked / plain - 1:+.0%})"
        )


if __name__ == "__main__":
    main()
