"""Running a function of a model over data, in pieces where that is seen to change nothing."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

from typednn.core.errors import TraceError
from typednn.core.memo import Memo
from typednn.core.signature import signature, signatures
from typednn.core.structure import structure_of
from typednn.core.tree import in_native_order
from typednn.engines.cache import compiled
from typednn.engines.choice import Payoff
from typednn.engines.protocol import Engine
from typednn.graph.capture import Captured
from typednn.graph.code import users_code
from typednn.graph.rows import is_row_wise
from typednn.graph.tape import is_from_tracer
from typednn.training.data import Batch, Data
from typednn.training.dtypes import outputs_of
from typednn.training.traces import (
    Traces,
    possible_effects,
    raise_if_our_bug,
    rehearse,
    warn_of_numpy,
)

_PIECE_BYTES = 16 << 20  # of activations
_REHEARSED_ROWS = 1024  # at most, as the result is dropped if it shows no effect
_FEW_ROWS = 16  # that are one piece whatever the model


class _UnfitError(TraceError):
    """The model does not take so many rows. If it has a fault, running it will say."""


class _Plan(NamedTuple):
    rows: int  # in a piece
    payoff: Payoff  # of the model on a few rows


# A plan from an older trace may be slow, but never wrong.
_plans: Memo[Hashable, _Plan] = Memo(256)


class Job(NamedTuple):
    """`function(model, *settings, batch)`, on batches of `batch_size` rows or multiples of it."""

    function: Callable[..., Any]
    model: Any
    settings: tuple[Any, ...] = ()
    batch_size: int | None = None
    loops_over_batches: bool = False  # within a piece

    def on(self, batch: Batch) -> Any:
        return self.function(self.model, *self.settings, batch)


class Pieces:
    """Without an `engine`, it compiles where running the job `repeats` times would repay that.

    A model that cannot be traced gets `untraced_rows` rows at a time, or else all at once.
    """

    def __init__(
        self,
        engine: Engine | None,
        traces: Traces | None = None,
        repeats: int = 1,
        untraced_rows: int | None = None,
    ) -> None:
        self.engine, self.untraced_rows = engine, untraced_rows
        self._traces, self._repeats = traces or Traces(), repeats
        self._is_refused = self._has_rehearsed = False
        self._verdicts: Memo[tuple[Captured, ...], bool] = Memo(8)

    def run(self, job: Job, data: Data) -> Iterator[tuple[slice, Batch, Any]]:
        """Each piece's rows, their data, and what the job gives for it."""
        spans = _spans(data.rows, job.batch_size or self.untraced_rows or data.rows)
        engine: Engine = "numpy"
        if self._is_refused:
            pass
        elif self._is_quick(job, data):
            spans = [slice(0, data.rows)]
        else:
            if (first := self._rehearse(job, data, spans[0])) is not None:
                yield first
                del spans[0]
            if not self._is_refused:
                try:
                    spans, engine = self._planned(job, data)
                except TraceError as refusal:
                    self._refuse(refusal)
        for span in spans:
            batch = data.batch(data.read(span))
            # The short last piece is not worth compiling.
            is_odd = self.engine is None and span.stop - span.start != spans[0].stop
            yield span, batch, self._result(job, batch, "numpy" if is_odd else engine)

    def _is_quick(self, job: Job, data: Data) -> bool:
        """Whether it is known to be one run on NumPy, which needs no trace."""
        if self.engine not in (None, "numpy") or data.rows > (job.batch_size or data.rows):
            return False
        if data.rows <= _FEW_ROWS:
            return True
        plan = _plans.get(_key(job.model, data, _FEW_ROWS))
        return bool(plan and data.rows <= plan.rows and self._choice(job, data, plan) == "numpy")

    def _rehearse(self, job: Job, data: Data, span: slice) -> tuple[slice, Batch, Any] | None:
        """A first piece, if running it has shown that the job must not be traced."""
        if (self._traces.get(_key(job.model, data, min(_FEW_ROWS, data.rows)))) and (
            not job.settings or self._has_rehearsed
        ):
            return None
        self._has_rehearsed = True
        effects = possible_effects(job.function, job.model, *job.settings, data.outline)
        if effects is None:
            return None
        is_whole = span.stop <= _REHEARSED_ROWS or effects.are_likely
        batch = data.batch(data.read(span if is_whole else slice(_FEW_ROWS)))
        result, draw, change = rehearse(effects, job.on, batch)
        if not (refusal := draw or change):
            return None
        self._refuse(refusal)
        return (span, batch, result) if is_whole else None

    def _refuse(self, refusal: TraceError) -> None:
        self._is_refused = True
        self._traces.forget()
        if self.engine not in (None, "numpy") and not isinstance(refusal, _UnfitError):
            warn_of_numpy(refusal)

    def _planned(self, job: Job, data: Data) -> tuple[list[slice], Engine]:
        """From a trace, not from timings: the same call must always give the same bits."""
        few = min(_FEW_ROWS, data.rows)
        key = _key(job.model, data, few)
        sample = self._trace(job.model, data, few)
        if (plan := _plans.get(key)) is None:
            plan = _plans.remember(key, _plan(sample, few))
        size = job.batch_size or 1
        spans = _spans(data.rows, max(plan.rows // size, 1) * size)
        is_users = bool(users_code(outputs_of, structure_of(job.model)))
        if is_users and len(spans) > 1 and spans[-1].stop - spans[-1].start < _FEW_ROWS:
            spans[-2:] = [slice(spans[-2].start, data.rows)]  # a trace of one row looks different
        if is_users and not self._is_row_wise(job, data, sample, spans):
            spans = _spans(data.rows, job.batch_size or data.rows)
            if self.engine is None and spans[0].stop > plan.rows:
                return spans, "numpy"
        return spans, self._choice(job, data, plan)

    def _is_row_wise(self, job: Job, data: Data, sample: Captured, spans: list[slice]) -> bool:
        cuts = _spans(data.rows, job.batch_size or data.rows)
        if spans == cuts:
            return True
        sizes = {span.stop - span.start for span in (spans[0], spans[-1], cuts[0], cuts[-1])}
        few = min(_FEW_ROWS, data.rows)
        # The smaller first, since tracing a loop over all the rows would take long.
        for size in sorted(sizes - {few, 1}):
            pair = sample, self._trace(job.model, data, size)
            if pair not in self._verdicts:
                is_alike = sample.results.settings == pair[1].results.settings
                self._verdicts.remember(
                    pair, is_alike and is_row_wise(sample.graph, few, pair[1].graph)
                )
            if not self._verdicts[pair]:
                return False
        return True

    def _choice(self, job: Job, data: Data, plan: _Plan) -> Engine:
        if self.engine or data.rows <= _FEW_ROWS:
            return self.engine or "numpy"
        rows = min(data.rows, (job.loops_over_batches and job.batch_size) or plan.rows)
        return plan.payoff.engine(self._repeats * data.rows / rows, rows / _FEW_ROWS)

    def _trace(self, model: object, data: Data, rows: int) -> Captured:
        key = _key(model, data, rows)
        try:
            return self._traces.get(key) or self._traces.add(
                key, outputs_of, model, data.stand_in(rows)
            )
        except Exception as error:
            if is_from_tracer(error) and self.engine != "numpy" and _takes(model, data, rows):
                raise_if_our_bug(error)
            raise error if isinstance(error, TraceError) else _UnfitError() from None

    def _result(self, job: Job, batch: Batch, engine: Engine) -> Any:
        if engine != "numpy" and not self._is_refused:
            arguments = in_native_order(job.model), *job.settings, batch
            key = job.function, signatures(arguments)
            try:
                captured = self._traces.get(key) or self._traces.add(key, job.function, *arguments)
                run = compiled(captured, engine)
            except TraceError as refusal:
                self.engine = engine
                self._refuse(refusal)
            else:
                return captured.results.build(run(captured.arguments.flatten(arguments)))
        if self._is_refused:
            self._traces.forget()
        return job.on(batch)


def _takes(model: object, data: Data, rows: int) -> bool:
    try:
        outputs_of(model, data.batch(data.read(slice(rows))))
    except Exception:
        return False
    return True


def _key(model: object, data: Data, rows: int) -> Hashable:
    return signature(model), data.row_form, rows


def _plan(sample: Captured, rows: int) -> _Plan:
    nodes = sample.graph.nodes
    row_bytes = sum(node.size * node.dtype.itemsize for node in nodes) / rows
    most = 2 ** int(math.log2(min(max(_PIECE_BYTES / max(row_bytes, 1), _FEW_ROWS), 4096)))
    return _Plan(most, Payoff.of(sample.graph))


def _spans(rows: int, size: int) -> list[slice]:
    return list(itertools.starmap(slice, itertools.pairwise([*range(0, rows, size), rows])))
