"""What each layer returns, found on symbolic arrays, so that nothing is computed."""

from collections.abc import Callable
from typing import Any

from typednn.core import dims
from typednn.core.nodes import is_layer, walk
from typednn.core.running import returns_of
from typednn.core.tree import leaves
from typednn.graph.capture import capture


def layer_results(
    function: Callable[..., object], owner: object, *arguments: object
) -> dict[tuple[str, str], Any]:
    """Trace `function(owner, *arguments)`. The keys are a path in `owner`, and a method's name."""
    paths: dict[int, str] = {}
    alive = []  # or an id could come to mean another object

    def run(traced: object, *rest: object) -> None:
        alive.append(traced)
        paths.update({id(node): path for path, node in walk(traced) if is_layer(node)})
        function(traced, *rest)

    returns = returns_of(lambda: capture(run, owner, *arguments), "forward", "backward")
    return {
        (paths[id(call.arguments[0])], call.function): result
        for call, result in returns
        if id(call.arguments[0]) in paths
    }


def show_shapes(tree: object) -> str:
    return ", ".join(dims.show(array.shape) for array in leaves(tree).values())
