"""What each layer returns, found on symbolic arrays, so that nothing is computed."""

from collections.abc import Callable
from typing import Any

from typednn.core import dims
from typednn.core.calls import Call, observing
from typednn.core.tree import leaves
from typednn.graph.capture import capture


def layer_results(
    function: Callable[..., object], owner: object, *arguments: object
) -> dict[tuple[str, str], Any]:
    """Trace `function(owner, *arguments)`. The keys are a path in `owner`, and a method's name."""
    results: dict[tuple[str, str], Any] = {}

    def run(traced: object, *rest: object) -> None:
        def note(call: Call, result: Any) -> None:
            if (path := call.path_in(traced)) is None:
                return
            if call.method in ("forward", "backward"):
                results[path, call.method] = result
            elif call.is_forward:
                results.setdefault((path, "forward"), (result, None))

        with observing(note):
            function(traced, *rest)

    capture(run, owner, *arguments)
    return results


def show_shapes(tree: object) -> str:
    return ", ".join(dims.show(array.shape) for array in leaves(tree).values())
