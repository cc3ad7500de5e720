"""The exceptions that typednn raises."""


class ShapeError(ValueError):
    """An array does not have the shape that its annotation or its neighbours call for."""

    __module__ = "typednn"
    culprit: object = None  # the value that an annotation refused

    def about(self, culprit: object) -> "ShapeError":
        self.culprit = culprit
        return self

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), self.args  # without the layer at fault, which may not pickle


class TypeCheckError(ShapeError, TypeError):
    """A value does not have the type or dtype that its annotation calls for."""


class TraceError(TypeError):
    """A function does something that a compiled program could not reproduce exactly."""

    __module__ = "typednn"
