"""Holding data frames to the names, and the order, of the first ones that a model saw."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from typednn.core.record import replace
from typednn.layers.sequential import Sequential
from typednn.layers.structure import Frozen
from typednn.training.tables import Table, table_of

# The names of the columns at each place in a batch, such as "x" or "x[1]".
Columns: TypeAlias = dict[str, tuple[str, ...]]


def remembered(model: Any) -> Columns:
    """A model that starts with a trained one takes the inputs that it took."""
    if _can_remember(model) and model.columns is not None:
        return dict(model.columns)
    if isinstance(model, Frozen):
        return remembered(model.layer)
    layers: Sequence[object] = model.layers if isinstance(model, Sequential) else ()
    first = remembered(layers[0]) if layers else {}
    return {place: names for place, names in first.items() if place[0] == "x"}


def _can_remember(model: Any) -> bool:
    """A module may have a field of its own by that name."""
    field = getattr(model, "__dataclass_fields__", {}).get("columns")
    return bool(field and field.metadata.get("is_label"))


def remembering(model: Any, columns: Columns) -> Any:
    if not _can_remember(model):
        return model
    known = remembered(model) | columns
    return model if known == model.columns else replace(model, columns=known)


def in_known_order(table: Table, place: str, known: Columns) -> Table:
    """If no names are known for this place yet, the table's become so."""
    found = tuple(map(str, table.columns))
    if not found or (place[0] == "y" and len(found) == 1):
        return table
    if place[0] not in "xy":  # a mask goes with the inputs, and weights with the targets
        alike = [names for names in known.values() if Counter(names) == Counter(found)]
        wanted = alike[0 if place == "mask" else -1] if alike else found
    else:
        wanted = known.setdefault(place, found)
    if found == wanted:
        return table
    if Counter(found) != Counter(wanted) or len(set(found)) < len(found):
        are_numbers = all(name.isdigit() for name in found + wanted)
        if are_numbers or not (_are_positions(found) or _are_positions(wanted)):
            raise _other_names(place, found, wanted)
        if len(found) == len(wanted) and not _are_positions(found):
            known[place] = found
        return table
    positions = {name: index for index, name in enumerate(found)}
    order = np.array([positions[name] for name in wanted])
    return table._replace(
        take=lambda rows, dtype: table.take(rows, dtype).take(order, axis=1),
        columns=[table.columns[index] for index in order],
    )


def as_one_row(x: Any, known: Columns) -> Any:
    """A row of a frame is a series, with the names for its index."""
    is_series = hasattr(x, "iloc") and x.ndim == 1
    if not (is_series and "x" in known and len(x) == len(known["x"])):
        return x
    table = in_known_order(table_of(x.to_frame().T, "x"), "x", known)
    return table.take(slice(None), table.dtype)[0]


def _are_positions(names: tuple[str, ...]) -> bool:
    """As for a frame that was made from an array."""
    return all(name in (str(index), f"column_{index}") for index, name in enumerate(names))


def _other_names(place: str, found: tuple[str, ...], wanted: tuple[str, ...]) -> ValueError:
    faults = [
        f"{verb} {str(list(names)[:10])[1:-1]}{' and more' * (len(names) > 10)}"
        for verb, names in [
            ("lacks", Counter(wanted) - Counter(found)),
            ("adds", Counter(found) - Counter(wanted)),
        ]
        if names
    ] or ["has them in another order, and some share a name"]
    return ValueError(
        f"{place} has other columns than the model is trained on: it {' and '.join(faults)}. "
        "To give a trained model new ones, use dataclasses.replace(model, columns={})."
    )
