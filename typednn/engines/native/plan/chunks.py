"""Running a batch a chunk at a time, so that activations stay in cache and threads rarely meet.

Work that treats the rows of a batch alike moves into "chunks" nodes. One ends where something needs
the whole batch, such as its mean. Sums over the batch, such as a small weight's gradient, are
added up chunk by chunk.
"""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from typednn.graph.cuts import Cut, Cuts, cuts_in_scan, related_cuts
from typednn.graph.node import Graph, Node, Primitive, placeholder
from typednn.graph.primitives import Einsum, Item, Positions, Require, Scan, Take, Windowed
from typednn.graph.simplify import with_body

__all__ = ["Batching", "Chunks", "Cut"]

_HEAVY = Einsum, Scan, Take, Windowed


@dataclass(eq=False)
class Chunks(Primitive):
    """`graph` has the whole batch's shapes. An output without a cut is a sum over the chunks."""

    name = "chunks"

    graph: Graph
    cuts: dict[Node, Cut]
    batch: int
    rows: int
    tasks: int

    @property
    def input_cuts(self) -> Cuts:
        return [self.cuts.get(node) for node in self.graph.inputs]

    @property
    def output_cuts(self) -> Cuts:
        return [self.cuts.get(node) for node in self.graph.outputs]

    def graph_for(self, rows: int, graph: Graph | None = None) -> Graph:
        graph = graph or self.graph
        new: dict[Node, Node] = {}
        for node in graph.inputs + graph.nodes:
            cut, op = self.cuts.get(node), with_body(node.op, lambda x: self.graph_for(rows, x))
            shape = cut.scaled(node.shape, self.batch, rows) if cut else node.shape
            new[node] = Node(op, tuple(new[arg] for arg in node.args), shape, node.dtype)
        return Graph(
            *([new[x] for x in nodes] for nodes in (graph.inputs, graph.nodes, graph.outputs))
        )


class Batching:
    """Follows the batch from the first axis of `sources` through `graph`."""

    def __init__(self, graph: Graph, sources: list[Node], tasks: int, small: int) -> None:
        self.small = small  # this many elements are quicker to work out again than to wait for
        # So is what is no larger than the labels; their total weight then ends no loop.
        self.lightest = max(small, min(x.size for x in sources) if len(sources) > 1 else 0)
        self.graph, self.tasks, self.batch = graph, tasks, sources[0].shape[0]
        self.cuts = dict.fromkeys(sources, Cut(0))
        self.needs: dict[Node, Cuts] = {}  # for each node that runs in chunks, its arguments' cuts
        self.ready: dict[Node, int] = dict.fromkeys(
            graph.inputs, 0
        )  # the first stage that has all of it
        self.light = set(graph.inputs)
        self.stage = dict(self.ready)  # likewise, one chunk of it
        for node in graph.nodes:
            self._place(node)

    def _place(self, node: Node) -> None:
        is_light = all(arg in self.light for arg in node.args) and not isinstance(node.op, _HEAVY)
        counts = isinstance(node.op, Positions)
        if is_light and (node.size <= self.lightest or node.op.is_view or counts):
            self.light.add(node)
        ready = max((self.ready[arg] for arg in node.args), default=0)
        if counts and node.size and node.shape[:1] == (self.batch,):
            self.cuts[node] = Cut(0)
        if (cuts := self._cuts_of(node)) is None:
            self.stage[node] = self.ready[node] = ready
            return
        *self.needs[node], cut = cuts
        if cut:
            self.cuts[node] = cut
        self.stage[node] = max(
            self.stage[arg] if self._flows(node, arg, need) else self.ready[arg]
            for arg, need in zip(node.args, self.needs[node])
        )
        self.ready[node] = ready if self._is_redone(node) else self.stage[node] + 1

    def _is_redone(self, node: Node) -> bool:
        """Whether it is cheap enough to work out wherever it is wanted, rather than to store."""
        is_outer = all(x.size < node.size for x in node.args)
        return node.op.is_view or node in self.light or (is_outer and node.op.name == "multiply")

    def _flows(self, node: Node, arg: Node, need: Cut | None) -> bool:
        """Whether a chunk of `node` needs only the same chunk of `arg`."""
        return isinstance(node.op, Item) or (need is not None and self.cuts.get(arg) == need)

    def _cuts_of(self, node: Node) -> Cuts | None:
        op = node.op
        if isinstance(op, Item):
            if node.args[0] not in self.needs or not isinstance(scan := node.args[0].op, Scan):
                return None
            return [None, self.cuts[scan.body.outputs[op.index]].moved(op.index >= scan.carries)]
        slot = next((i for i, arg in enumerate(node.args) if arg in self.cuts), None)
        if slot is None or not all(x.size for x in (node, *node.args)):
            return None
        if isinstance(op, Scan):
            if (inside := cuts_in_scan(op, slot, self.cuts[node.args[slot]], self.batch)) is None:
                return None
            self.cuts |= inside
            carries, by_time, fixed = op.parts([inside.get(x) for x in op.body.inputs])
            return [*carries, *(cut and cut.moved(1) for cut in by_time), *fixed, None]
        related = related_cuts(node, slot, self.cuts[node.args[slot]], self.batch)
        if related and related[-1] is None and not isinstance(op, Require):
            # Each task keeps a sum of its own, which must be less to pass on than what it sums.
            terms = sum(arg.size for arg in node.args)
            is_large = node.size * self.tasks >= terms and node.size > 2 * self.small
            if node in self.light or is_large:
                return None
        return related

    def rewritten(self, rows: int) -> Graph:
        """The graph with "chunks" nodes that work on `rows` rows at a time."""
        whole, members = self._demands()
        tasks = min(self.tasks, math.ceil(self.batch / rows))
        new = {node: node for node in self.graph.inputs}
        nodes: list[Node] = []
        for stage in range(max(self.ready.values(), default=0) + 1):
            for node in self.graph.nodes:
                if node in whole and node not in new and self.ready[node] == stage:
                    new[node] = dataclasses.replace(node, args=tuple(new[arg] for arg in node.args))
                    nodes.append(new[node])
            if inside := [node for node in self.graph.nodes if node in members.get(stage, ())]:
                exports = [x for x in inside if x in whole and not self._is_redone(x)]
                graph, cuts, imports = self._stage_graph(inside, exports)
                chunks = Chunks(graph, cuts, self.batch, rows, tasks)
                loop = Node(chunks, tuple(new[x] for x in imports), (), np.dtype(bool))
                new |= {x: Node(Item(i), (loop,), x.shape, x.dtype) for i, x in enumerate(exports)}
                nodes += [loop, *(new[x] for x in exports)]
        return Graph(self.graph.inputs, nodes, [new[node] for node in self.graph.outputs])

    def _demands(self) -> tuple[set[Node], dict[int, set[Node]]]:
        """The nodes that are wanted whole, and those that each stage works out in chunks."""
        whole = set(self.graph.outputs)
        members: dict[int, set[Node]] = {}
        for node in reversed(self.graph.nodes):
            is_cut = node in self.needs and not self._is_redone(node)
            if isinstance(node.op, Require | Scan) and not is_cut:
                whole.add(node)
            if is_cut:
                members.setdefault(self.stage[node], set()).add(node)
            elif node in whole:
                whole.update(node.args)
            for stage, inside in members.items():
                for arg, need in zip(node.args, self.needs[node]) if node in inside else ():
                    is_here = arg in self.needs and (
                        self._is_redone(arg) or self.stage[arg] == stage
                    )
                    (inside if is_here and self._flows(node, arg, need) else whole).add(arg)
        return whole, members

    def _stage_graph(
        self, inside: list[Node], exports: list[Node]
    ) -> tuple[Graph, dict[Node, Cut], list[Node]]:
        cuts = dict(self.cuts)
        imports: dict[tuple[Node, Cut | None], Node] = {}
        new: dict[Node, Node] = {}
        for node in inside:
            args = []
            for arg, need in zip(node.args, self.needs[node]):
                if arg in new and self._flows(node, arg, need):
                    args.append(new[arg])
                    continue
                args.append(imports.setdefault((arg, need), placeholder(arg.shape, arg.dtype)))
                if need:
                    cuts[args[-1]] = need
            new[node] = dataclasses.replace(node, args=tuple(args))
            if node in self.cuts:
                cuts[new[node]] = self.cuts[node]
        graph = Graph(list(imports.values()), list(new.values()), [new[x] for x in exports])
        return graph, cuts, [source for source, _ in imports]

    def traffic(self) -> tuple[int, int, int]:
        """Bytes of activations in the whole batch; of what every chunk reads or adds to; and of
        what it reads again without enough arithmetic to hide that."""
        activations, shared, again = set(), set(), 0
        for node, needs in self.needs.items():
            if isinstance(node.op, (*_HEAVY, Item)):
                activations |= {_base(x) for x in (node, *node.args) if x in self.cuts}
            shared |= {_base(arg) for arg, need in zip(node.args, needs) if need is None}
            shared |= set() if node in self.cuts else {node}
            if isinstance(node.op, Scan):  # which reads its weights at every step
                weights = {arg for arg, need in zip(node.args, needs) if need is None}
                again += _bytes(weights) * node.op.steps(node) // 4
        return _bytes(activations), _bytes(shared), again


def _base(node: Node) -> Node:
    while node.op.is_view:
        node = node.args[0]
    return node


def _bytes(nodes: set[Node]) -> int:
    return sum(node.size * node.dtype.itemsize for node in nodes)
