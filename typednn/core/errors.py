"""The exceptions that typednn raises."""


class ShapeError(ValueError):
    """An array does not have the shape that its annotation or its neighbours call for."""

    __module__ = "typednn"


class TypeCheckError(ShapeError, TypeError):
    """A value does not have the type or dtype that its annotation calls for."""

    __module__ = "typednn"


class TraceError(TypeError):
    """A function does something that a compiled program could not reproduce exactly."""

    __module__ = "typednn"
