from __future__ import annotations

import pytest

import typednn as tn
from tests.reference import ones
from typednn import Array, Float


@tn.checked
def first_row(table: Table) -> Float[Array, "columns"]:
    return table.cells[:, 0]


@tn.record
class Table:
    cells: Float[Array, "rows columns"]
    totals: Float[Array, "rows"]


def local_layer():
    Rows = Float[Array, "batch dim"]

    @tn.record
    class Shift:
        offset: Float[Array, "dim"]

        @tn.checked
        def forward(self, x: Rows, ctx: tn.Context) -> tuple[Rows, ShiftCache]:
            return x + self.offset, ShiftCache()

        @tn.checked
        def backward(self, cache: ShiftCache, grad: Rows) -> tuple[Rows, Shift]:
            return grad, Shift(grad.sum(axis=0))

    @tn.record
    class ShiftCache:
        pass

    return Shift(ones(3))


def test_a_record_is_checked():
    with pytest.raises(tn.ShapeError, match='"rows" is 3 in totals, but 2 in cells'):
        Table(ones(2, 3), ones(3))


def test_a_function_may_name_a_class_defined_after_it():
    with pytest.raises(tn.ShapeError, match=r'"columns" is 2 in result, but 3 in table\.cells'):
        first_row(Table(ones(2, 3), ones(2)))


def test_a_local_layer_may_name_itself_a_later_class_and_a_local_alias():
    model = tn.sequential(tn.Linear.init(2, 3, rng=0), local_layer())
    y, cache = tn.forward(model, ones(4, 2))
    assert tn.backward(model, cache, ones(4, 3))[1].layers[1].offset.tolist() == [4, 4, 4]
    with pytest.raises(tn.ShapeError, match='"dim" is 1 in x, but 3 in offset'):
        tn.forward(local_layer(), y[:, :1])
    with pytest.raises(tn.ShapeError, match='"dim" is 5 in x, but 3 in offset'):
        tn.sequential(tn.Linear.init(2, 5, rng=0), local_layer())
