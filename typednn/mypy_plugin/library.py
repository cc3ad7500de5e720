"""typednn's own functions that pass models and arrays along without saying so in annotations."""

import itertools
from collections.abc import Callable, Mapping, Sequence

from mypy.nodes import TypeInfo

from typednn.core import containers
from typednn.core.partial_shapes import Mistake
from typednn.mypy_plugin import calls, layers, operators, rules
from typednn.mypy_plugin.host import Host
from typednn.mypy_plugin.values import (
    ANYTHING,
    INTEGER,
    Array,
    Class,
    Record,
    Rule,
    Value,
    is_closed,
)

_TRAIN_STATE = "typednn.training.state.TrainState"


def construct(
    info: TypeInfo, args: Sequence[Value], kwargs: Mapping[str, Value], host: Host
) -> Value:
    if info.fullname not in containers.RULES:
        return calls.construct(info, args, kwargs, host)
    if not is_closed(args) or "**" in kwargs:
        return Record(info)
    names = containers.RULES[info.fullname].fields
    defaults = {"shortcut": None} if "shortcut" in names else {}
    return layers.build(info, {**defaults, **dict(zip(names, args)), **kwargs}, host)


def attribute(base: Record | Class, name: str, host: Host) -> Value:
    if isinstance(base, Class) and (base.info.fullname, name) == (_TRAIN_STATE, "init"):
        return Rule(name, lambda model, *_, **__: Record(base.info, (), {"model": model}))
    if not isinstance(base, Record):
        return calls.attribute(base, name, host)
    if name == "forward" and (base.info.fullname in containers.RULES or layers.is_module(base)):
        return Rule(name, lambda x, ctx: _forward(host, base, x))
    home = base.info.get_containing_type_info(name)
    if name == "__call__" and home and home.fullname == layers.KIT_LAYER:
        return Rule(name, lambda x, ctx=None: _predict(host, base, x))
    return calls.attribute(base, name, host)


def _sequential(host: Host, *parts: Value) -> Value:
    return layers.build(host.class_named(layers.SEQUENTIAL), {"layers": parts}, host)


def _concat(host: Host, *parts: Value) -> Value:
    return layers.build(host.class_named(layers.CONCAT), {"branches": parts}, host)


def _mlp(host: Host, sizes: Value, *, activation: Value = None, **options: Value) -> Value:
    if not is_closed(sizes):
        return ANYTHING
    between = activation or Record(host.class_named("typednn.layers.activations.ReLU"))
    parts: list[Value] = []
    for widths in itertools.pairwise(sizes):
        parts += [_init(host, "linear.Linear", *widths), between]
    return _sequential(host, *parts[:-1])


def _transformer_block(host: Host, dim: Value, *args: Value, **options: Value) -> Value:
    attention = _init(host, "attention.MultiHeadAttention", dim)
    return Record(host.class_named(layers.SEQUENTIAL), (), {layers.ACTS_LIKE: attention})


def _init(host: Host, layer: str, *sizes: Value) -> Value:
    init = calls.attribute(Class(host.class_named(f"typednn.layers.{layer}")), "init", host)
    return calls.call(init, sizes, {}, host)


def _sum_over(host: Host, x: Value, axis: Value) -> Value:
    return rules.FUNCTIONS["sum"](x, axis, keepdims=True)


def _forward(host: Host, layer: Value, x: Value, ctx: Value = None) -> Value:
    return _predict(host, layer, x), ANYTHING


def _predict(host: Host, model: Value, x: Value, **options: Value) -> Value:
    try:
        return layers.output(model, x if isinstance(x, Array) else ANYTHING, "model", host)
    except Mistake as mistake:
        raise Mistake(*mistake.args) from None  # it is the input that is wrong, not one layer


def _evaluate(host: Host, model: Value, loss: Value, x: Value, y: Value, **options: Value) -> Value:
    _predict(host, model, _a_batch_of(x))
    return ANYTHING


def _train(host: Host, state: Value, x: Value, y: Value, **options: Value) -> Value:
    if not isinstance(state, Record) or "step" in options:
        return ANYTHING
    _predict(host, state.fields.get("model"), _a_batch_of(x))
    return state, ANYTHING


def _a_batch_of(x: Value) -> Value:
    return operators.subscript(x, slice(INTEGER, None)) if isinstance(x, Array) else ANYTHING


def _jit(host: Host, function: Value, **options: Value) -> Value:
    return function


RULES: dict[str, Callable[..., Value]] = {
    "typednn.layers.sequential.sequential": _sequential,
    "typednn.layers.structure.concat": _concat,
    "typednn.layers.sequential.mlp": _mlp,
    "typednn.layers.attention.transformer_block": _transformer_block,
    "typednn.layers.parameters.sum_over": _sum_over,
    "typednn.layers.protocol.forward": _forward,
    "typednn.training.evaluate.predict": _predict,
    "typednn.training.evaluate.evaluate": _evaluate,
    "typednn.training.step.train_step": _train,
    "typednn.training.epoch.train_epoch": _train,
    "typednn.training.fit.fit": _train,
    "typednn.engines.jit.jit": _jit,
}
