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
from typednn.graph.node import VIEWS, WINDOWED, Graph, Node

__all__ = ["Batching", "Chunks", "Cut"]

_HEAVY = {"einsum", "scan", "take", *WINDOWED}


@dataclass
class Chunks:
    """`graph` has the whole batch's shapes. An output without a cut is a sum over the chunks."""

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
            cut, attrs = self.cuts.get(node), node.attrs
            if node.op == "scan":
                attrs = {**attrs, "body": self.graph_for(rows, attrs["body"])}
            shape = cut.scaled(node.shape, self.batch, rows) if cut else node.shape
            new[node] = Node(
                node.op, tuple(new[arg] for arg in node.args), shape, node.dtype, attrs
            )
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
        is_light = all(arg in self.light for arg in node.args) and node.op not in _HEAVY
        if is_light and (node.size <= self.lightest or node.op in (*VIEWS, "positions")):
            self.light.add(node)
        ready = max((self.ready[arg] for arg in node.args), default=0)
        if node.op == "positions" and node.size and node.shape[:1] == (self.batch,):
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
        is_outer_product = node.op == "multiply" and all(x.size < node.size for x in node.args)
        return node.op in VIEWS or node in self.light or is_outer_product

    def _flows(self, node: Node, arg: Node, need: Cut | None) -> bool:
        """Whether a chunk of `node` needs only the same chunk of `arg`."""
        return node.op == "item" or (need is not None and self.cuts.get(arg) == need)

    def _cuts_of(self, node: Node) -> Cuts | None:
        if node.op == "item":
            scan = node.args[0]
            if scan not in self.needs:
                return None
            cut = self.cuts[scan.attrs["body"].outputs[node.attrs["index"]]]
            return [None, Cut(cut.axis + (node.attrs["index"] >= scan.attrs["carries"]), cut.outer)]
        slot = next((i for i, arg in enumerate(node.args) if arg in self.cuts), None)
        if slot is None or not all(x.size for x in (node, *node.args)):
            return None
        if node.op == "scan":
            if (inside := cuts_in_scan(node, slot, self.cuts[node.args[slot]], self.batch)) is None:
                return None
            self.cuts |= inside
            by_time = range(node.attrs["carries"], node.attrs["carries"] + node.attrs["scanned"])
            cuts = [inside.get(x) for x in node.attrs["body"].inputs]
            return [c and Cut(c.axis + (i in by_time), c.outer) for i, c in enumerate(cuts)] + [
                None
            ]
        related = related_cuts(node, slot, self.cuts[node.args[slot]], self.batch)
        if related and related[-1] is None and node.op != "require":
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
                loop = Node(
                    "chunks", tuple(new[x] for x in imports), (), np.dtype(bool), {"chunks": chunks}
                )
                new |= {
                    x: Node("item", (loop,), x.shape, x.dtype, {"index": i})
                    for i, x in enumerate(exports)
                }
                nodes += [loop, *(new[x] for x in exports)]
        return Graph(self.graph.inputs, nodes, [new[node] for node in self.graph.outputs])

    def _demands(self) -> tuple[set[Node], dict[int, set[Node]]]:
        """The nodes that are wanted whole, and those that each stage works out in chunks."""
        whole = set(self.graph.outputs)
        members: dict[int, set[Node]] = {}
        for node in reversed(self.graph.nodes):
            is_cut = node in self.needs and not self._is_redone(node)
            if node.op in ("require", "scan") and not is_cut:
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
                args.append(
                    imports.setdefault((arg, need), Node("input", (), arg.shape, arg.dtype))
                )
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
            if node.op in _HEAVY or node.op == "item":
                activations |= {_base(x) for x in (node, *node.args) if x in self.cuts}
            shared |= {_base(arg) for arg, need in zip(node.args, needs) if need is None}
            shared |= set() if node in self.cuts else {node}
            if node.op == "scan":  # which reads its weights at every step
                weights = {arg for arg, need in zip(node.args, needs) if need is None}
                again += _bytes(weights) * node.args[node.attrs["carries"]].shape[0] // 4
        return _bytes(activations), _bytes(shared), again


def _base(node: Node) -> Node:
    while node.op in VIEWS:
        node = node.args[0]
    return node


def _bytes(nodes: set[Node]) -> int:
    return sum(node.size * node.dtype.itemsize for node in nodes)
