"""Run the benchmarks on an otherwise idle machine: python -m benchmarks [table ...]"""

import argparse

from benchmarks.derived import derived
from benchmarks.drawn_fits import drawn_fits
from benchmarks.estimators import estimators
from benchmarks.features import features
from benchmarks.jax_engine import jax_engine
from benchmarks.process import neighbours, spiral
from benchmarks.scaling import scaling
from benchmarks.speed import large, odd, prediction, reference, training

_RACES = reference, training, odd, large, prediction, spiral, jax_engine, estimators, drawn_fits
TABLES = {table.__name__: table for table in (*_RACES, derived, neighbours, features, scaling)}


def main() -> None:
    listing = "\n".join(f"  {name:11} {table.__doc__}" for name, table in TABLES.items())
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"tables:\n{listing}",
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("tables", nargs="*", default=list(TABLES), help="all by default")
    parser.add_argument("--only", nargs="+", metavar="ROW", help="such as cnn or lstm")
    parser.add_argument("--rounds", type=int, default=7, help="of which the median is taken")
    parser.add_argument("--seed", type=int, default=1, help="for the odd sizes and the drawn fits")
    parser.add_argument("--seconds", type=float, default=1, help="that each drawn fit is to take")
    options = parser.parse_args()
    if unknown := set(options.tables) - set(TABLES):
        parser.error(f"no such table: {', '.join(sorted(unknown))}")
    for name in options.tables:
        TABLES[name](options)


if __name__ == "__main__":
    main()
