"""Whether compiling pays.

It is reckoned from a graph and never timed, so that the same calls always give the same bits.
"""

from typing import NamedTuple

from typednn.engines.cores import may_run_new_code
from typednn.engines.protocol import Engine
from typednn.graph.node import Graph
from typednn.graph.primitives import Scan

# Seconds to compile: any graph, and each node.
_STARTING, _A_NODE = 0.05, 1e-3
# Seconds that compiled code saves. NumPy writes out each element that it keeps in a register.
_A_CALL, _AN_ELEMENT, _A_PRODUCT = 2e-6, 1e-9, 5e-12


class Payoff(NamedTuple):
    """In seconds: what compiling a graph costs, and what each run then saves."""

    compiling: float
    in_calls: float
    in_work: float

    @staticmethod
    def of(graph: Graph) -> "Payoff":
        work = sum(x.op.elements(x) * _AN_ELEMENT + x.arithmetic * _A_PRODUCT for x in graph.nodes)
        return Payoff(_STARTING + _A_NODE * len(graph.nodes), _A_CALL * _calls(graph), work)

    def engine(self, runs: float, scale: float = 1) -> Engine:
        """For so many runs, each on `scale` times the rows of the graph."""
        pays = runs * (self.in_calls + scale * self.in_work) >= self.compiling
        return "native" if pays and may_run_new_code() else "numpy"


def _calls(graph: Graph) -> int:
    return sum(
        node.op.steps(node) * _calls(node.op.body) if isinstance(node.op, Scan) else 1
        for node in graph.nodes
    )
