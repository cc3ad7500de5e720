"""Turning one tile round in registers."""

from typednn.core.annotations import DType
from typednn.engines.native.emit.access import read, write
from typednn.engines.native.emit.text import Function
from typednn.engines.native.emit.vectors import power_of_two, shuffle


def transpose_tile(
    function: Function,
    dtype: DType,
    shape: tuple[int, int],
    source: tuple[str, int],
    target: tuple[str, int],
) -> None:
    """Write `rows` runs of `columns` from `columns` runs of `rows`. Each side is a pointer and the
    distance between its runs."""
    rows, columns = shape
    width = power_of_two(max(shape))
    if source[1] == rows <= 4:  # a narrow matrix is one run, which a single shuffle can deal out
        total = power_of_two(rows * width)
        whole = read(function, dtype, total, rows * columns, source[0], 1)
        vectors = [
            shuffle(function, dtype, total, whole, "poison", range(row, rows * width, rows))
            for row in range(rows)
        ]
    else:
        vectors = [
            read(
                function,
                dtype,
                width,
                rows,
                function.offset(source[0], column * source[1], dtype.itemsize),
                1,
            )
            for column in range(columns)
        ]
        vectors += ["zeroinitializer"] * (power_of_two(columns) - columns)
        if target[1] == columns <= 4:
            _write_interleaved(function, dtype, width, vectors, shape, target[0])
            return
        vectors = _zipped(function, dtype, width, vectors, rows)
        width = power_of_two(columns)
    for row in range(rows):
        place = function.offset(target[0], row * target[1], dtype.itemsize)
        write(function, dtype, width, columns, place, 1, vectors[row])


def _zipped(
    function: Function, dtype: DType, width: int, vectors: list[str], rows: int
) -> list[str]:
    """Zipping the first half of the vectors with the second, log2(count) times, transposes them."""
    count = len(vectors)
    low = [lane // 2 + lane % 2 * width for lane in range(width)]
    halves = low, [lane + width // 2 for lane in low]
    for _ in range(count.bit_length() - 1):
        pairs = zip(vectors[: count // 2], vectors[count // 2 :])
        vectors = [shuffle(function, dtype, width, a, b, half) for a, b in pairs for half in halves]
    if count == width:
        return vectors
    places = [divmod(row * count, width) for row in range(rows)]
    return [
        shuffle(function, dtype, width, vectors[i], "poison", range(at, at + count))
        for i, at in places
    ]


def _write_interleaved(
    function: Function,
    dtype: DType,
    width: int,
    vectors: list[str],
    shape: tuple[int, int],
    pointer: str,
) -> None:
    (rows, columns), each = shape, width
    while len(vectors) > 1:
        vectors = [
            shuffle(function, dtype, width, a, b, range(2 * width))
            for a, b in zip(vectors[::2], vectors[1::2])
        ]
        width *= 2
    lanes = [column * each + row for row in range(rows) for column in range(columns)]
    for start in range(0, len(lanes), each):
        piece = lanes[start : start + each]
        vector = shuffle(
            function, dtype, width, vectors[0], "poison", piece + [0] * (each - len(piece))
        )
        write(
            function,
            dtype,
            each,
            len(piece),
            function.offset(pointer, start, dtype.itemsize),
            1,
            vector,
        )
