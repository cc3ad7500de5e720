"""Where compiled code notes the first check on values that failed."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from typednn.engines.native.emit.operations import cast
from typednn.engines.native.emit.text import Function
from typednn.engines.native.emit.vectors import Vectors


class Status(IntEnum):
    """The words at the start of the arena."""

    CHECK = 0  # its number, or NO_FAILURE
    POSITION = 1
    VALUE = 2  # the bits of the value to report
    LOCK = 3


NO_FAILURE = -1
RAISED = 1 << 62  # in place of a check: NumPy raised the exception whose address is the value


def report_failure(
    status: str, check: int, ok: Vectors, value: Vectors, position: Vectors, counts: Sequence[int]
) -> None:
    function, bits = ok.function, f"i{ok.width}"
    if value.dtype.kind == "f":
        value = value.converted("bitcast", f"u{value.dtype.itemsize}")
    value = cast(value, np.dtype(np.int64))
    for passed, values, positions, count in zip(ok.names, value.names, position.names, counts):
        mask = function.value(f"bitcast {ok.type} {passed} to {bits}")
        failed = function.value(
            f"and {bits} {function.value(f'xor {bits} {mask}, -1')}, {2**count - 1}"
        )
        with function.when(function.value(f"icmp ne {bits} {failed}, 0"), rarely=True):
            lane = function.call(
                bits, f"llvm.cttz.{bits}", f"{bits} {failed}", "i1 true", pure=True
            )
            where, what = (
                function.value(f"extractelement {value.type} {x}, {bits} {lane}")
                for x in (positions, values)
            )
            name = define_note(function)
            function.effect(
                f"call void @{name}(ptr {status}, i64 {check}, i64 {where}, i64 {what})"
            )


def define_note(caller: Function) -> str:
    """Keeps the failure that NumPy would have met first, whichever thread gets there first."""
    note = Function(caller.module, "ptr %status, i64 %check, i64 %position, i64 %value")
    lock = note.offset("%status", Status.LOCK, 8)
    with note.forever() as leave_if:
        leave_if(
            note.integer(
                "icmp eq",
                note.effect(f"atomicrmw xchg ptr {lock}, i64 1 acquire", has_result=True),
                0,
            )
        )
    check, position = note.word("%status", Status.CHECK), note.word("%status", Status.POSITION)
    earlier = (
        note.integer("icmp ult", "%check", check),
        note.integer("icmp ult", "%position", position),
    )
    is_first = note.value(
        f"select i1 {note.integer('icmp eq', '%check', check)}, i1 {earlier[1]}, i1 {earlier[0]}"
    )
    with note.when(is_first):
        for word, new in (
            (Status.CHECK, "%check"),
            (Status.POSITION, "%position"),
            (Status.VALUE, "%value"),
        ):
            note.set_word("%status", word, new)
    note.effect(f"store atomic i64 0, ptr {lock} release, align 8")
    note.effect("ret void")
    return caller.module.define(note)
