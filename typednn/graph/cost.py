"""How much work a node is."""

import math

from typednn.graph.node import Node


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
