"""The names that shape annotations are written with."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np
from jaxtyping import Bool, Float, Integer as Int, Real, Shaped, UInt32

__all__ = ["Array", "Bool", "Dim", "Float", "Int", "Real", "Shaped", "UInt32"]

Array: TypeAlias = np.ndarray
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]


@dataclass(frozen=True)
class Dim:
    """Says which axis an argument of `init` sets: `in_features: Annotated[int, Dim("in")]`."""

    name: str


if TYPE_CHECKING:
    from typing_extensions import TypeAliasType

    # mypy drops a `Dim`. The plugin keeps its name as the argument of this alias, which is an int.
    _Name = TypeVar("_Name")
    DimInt = TypeAliasType("DimInt", int, type_params=(_Name,))
