"""How much work a node is."""

import math

from typednn.graph.node import REDUCTIONS, VIEWS, WINDOWED, Node


def arithmetic(node: Node) -> int:
    """The multiply-adds in a contraction or a convolution; 0 for anything else."""
    if node.op == "einsum":
        labels = node.attrs["labels"]
        sizes = {
            c: n for arg, letters in zip(node.args, labels) for c, n in zip(letters, arg.shape)
        }
        return math.prod(sizes.values())
    if node.op.startswith("conv2d"):
        first, second = node.args
        weight, result = {"conv2d": (second, node), "conv2d_input_grad": (second, first)}.get(
            node.op, (node, second)
        )
        return result.size * math.prod(weight.shape[:3])
    if node.op == "scan":
        steps: int = node.args[node.attrs["carries"]].shape[0]
        return steps * sum(map(arithmetic, node.attrs["body"].nodes))
    return 0


def seconds_saved(node: Node) -> float:
    """Roughly how much less time it takes compiled than in NumPy."""
    if node.op == "scan":
        steps: int = node.args[node.attrs["carries"]].shape[0]
        return steps * sum(map(seconds_saved, node.attrs["body"].nodes))
    if node.op == "constant" or node.op in VIEWS:
        return 0.0
    # NumPy writes out each element that compiled code keeps in a register, and copies each window.
    elements = node.args[0].size if node.op in REDUCTIONS else node.size
    if node.op in WINDOWED:
        elements *= math.prod(node.attrs["window"].size)
    return elements * (1e-8 if node.op == "erf" else 1e-9) + arithmetic(node) * 5e-12
