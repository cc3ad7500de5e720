"""Random NumPy programs whose results are exact, so that any difference is a fault.

Values are small whole numbers, or NaN. `choose(options)` picks one of a sequence.
"""

import math

import numpy as np

from typednn import ops
from typednn.ops import convolution, pooling
from typednn.ops.window import Window

SIZES = (1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 17, 31, 33, 65)
LARGEST = 30_000


def random_array(choose, shape, dtype, nans=False):
    rng = np.random.default_rng(choose(range(1000)))
    array = rng.integers(-3, 4, shape).astype(dtype)
    if nans and array.size:
        array.flat[rng.integers(array.size)] = np.nan
    return array


def random_shape(choose, first):
    shape = [first]
    for _ in range(choose((1, 2, 0, 3))):
        shape.append(choose([n for n in SIZES if n * math.prod(shape) <= 3000]))
    return tuple(shape)


class Builder:
    """Each method picks an operation for the array `x`, and returns it with its other operands."""

    def __init__(self, choose, dtype):
        self.choose, self.dtype = choose, dtype
        self.values, self.inputs, self.steps = [], {}, []

    def new(self, array):
        self.inputs[len(self.values)] = array
        self.values.append(array)
        return len(self.values) - 1

    def operand(self, shape):
        found = [
            i
            for i, value in enumerate(self.values)
            if np.shape(value) == shape and value.dtype.kind == "f"
        ]
        if found and self.choose((True, True, False)):
            return self.choose(found)
        return self.new(random_array(self.choose, shape, self.dtype))

    def axis(self, x):
        return self.choose(range(-1, x.ndim - 1))

    def unary(self, x):
        return [
            self.choose(
                [
                    np.negative,
                    np.abs,
                    np.sign,
                    lambda x: np.maximum(0, x),
                    lambda x: x * x - 2,
                    lambda x: x * (x > 0),
                    lambda x: x // 2,
                    lambda x: x % 3,
                    lambda x: np.isnan(x) + x,
                    lambda x: np.where(x == x, x, 1).astype(np.int16).astype(x.dtype),
                    lambda x: (
                        x
                        + ops.random_bits(np.array([1, 2], np.uint32), x.shape or (1,))
                        .reshape(x.shape)
                        .astype(np.uint8)
                        % 2
                    ),
                ]
            )
        ]

    def binary(self, x):
        shape = tuple(self.choose((n, n, 1)) for n in x.shape)[self.choose((0, 0, 1)) :]
        function = self.choose(
            [
                np.add,
                np.subtract,
                np.multiply,
                np.maximum,
                np.minimum,
                lambda a, b: np.where(a < b, a, 2 * b),
                lambda a, b: b * 2 - a * b,
            ]
        )
        return function, self.operand(shape)

    def reduce(self, x):
        function = self.choose((np.sum, np.sum, np.max, np.min, np.argmax, np.any))
        axes = (
            self.axis(x)
            if function is np.argmax
            else tuple(a for a in range(x.ndim) if self.choose((0, 1)))
        )
        keepdims = self.choose((True, False))
        return [lambda x: function(x, axes, keepdims=keepdims).astype(x.dtype)]

    def centre(self, x):
        axis, function = self.axis(x), self.choose((np.sum, np.max))
        return [lambda x: x - function(x, axis, keepdims=True)]

    def matmul(self, x):
        width, n = x.shape[-1], self.choose(SIZES)
        return self.choose(
            [
                lambda: (np.matmul, self.operand((width, n))),
                lambda: (lambda x, w: x @ w.T, self.operand((n, width))),
                lambda: (
                    lambda x, g: x.reshape(-1, width).T @ g.reshape(-1, n),
                    self.operand((*x.shape[:-1], n)),
                ),
                lambda: (
                    lambda x, y: np.einsum("ai,aj->aij", x.reshape(len(x), -1)[:, :40], y),
                    self.operand((len(x), n)),
                ),
                lambda: (
                    lambda x, y: np.atleast_2d(x) @ np.atleast_2d(y).mT,
                    self.operand(x.shape),
                ),
            ]
        )()

    def transpose(self, x):
        order = np.random.default_rng(self.choose(range(24))).permutation(x.ndim).tolist()
        return [lambda x: x.transpose(order)]

    def reshape(self, x):
        left, shape = x.size, []
        for _ in range(self.choose((1, 2, 0))):
            shape.append(self.choose([n for n in range(1, min(left, 70) + 1) if left % n == 0]))
            left //= shape[-1]
        return [lambda x: x.reshape(*shape, left)]

    def slice(self, x):
        parts = (
            slice(None),
            slice(None),
            slice(None, None, -1),
            slice(None, None, 2),
            slice(-3, None),
            0,
        )
        key = tuple(self.choose(parts) for _ in x.shape)
        return [lambda x: x[key]]

    def join(self, x):
        axis, function = self.axis(x), self.choose((np.concatenate, np.stack))
        return lambda a, b: function([a, b + 1, a], axis), self.operand(x.shape)

    def pad(self, x):
        widths = [self.choose(((0, 0), (1, 2), (0, 1))) for _ in x.shape]
        return [lambda x: np.pad(x, widths, constant_values=2)]

    def gather(self, x):
        axis, count = self.axis(x), self.choose(SIZES[:10])
        rng, size = np.random.default_rng(self.choose(range(99))), x.shape[axis]
        if self.choose((True, False)):
            return lambda x, i: np.take(x, i, axis), self.new(rng.integers(-size, size, count))
        shape = list(x.shape)
        shape[axis] = count
        return lambda x, i: np.take_along_axis(x, i, axis), self.new(rng.integers(0, size, shape))

    def scatter(self, x):
        rows = self.choose(SIZES[:8])
        ids = np.random.default_rng(self.choose(range(99))).integers(0, rows, len(x))

        def assign(x, ids):
            table = np.ones_like(x, shape=(rows, *x.shape[1:]))
            table[ids] = x
            return table

        return self.choose((assign, lambda x, ids: ops.scatter_add(ids, x, rows))), self.new(ids)

    def scan(self, x):
        axis, reverse = self.axis(x), self.choose((True, False))

        def function(x, weight):
            def step(carry, row):
                new = np.clip(carry[1] @ weight + row, -3, 3)
                return (carry[1], new - carry[0] % 2), new

            rows = np.moveaxis(x[..., None] * weight[0], axis % x.ndim, 0)
            (_, last), stacked = ops.scan(
                step, (np.zeros_like(rows[0]), rows[0]), rows, reverse=reverse
            )
            return np.moveaxis(stacked + last, 0, axis % x.ndim)

        return function, self.operand((self.choose((1, 3, 17)),) * 2)

    def windowed(self, x):
        choose = self.choose
        shape = (*x.shape[:3], -1) if x.ndim > 2 else (len(x), 1, -1, 1)
        images = x.reshape(shape)
        size, stride, gap = (
            tuple(choose(options) for _ in "hw") for options in ((1, 2, 3), (1, 2, 3), (1, 1, 2))
        )
        padding = tuple((choose(range(n)), choose(range(n))) for n in size)
        window = choose((Window(size, stride, padding, gap), Window(size, size)))
        if min(window.output_size(images.shape[1:3])) < 1:
            return [np.negative]
        channels, place = images.shape[3], {"window": window, "input_size": images.shape[1:3]}
        groups = choose([n for n in (1, 2, 3, channels) if channels % n == 0])

        def convolve(x, weight):
            y = np.clip(
                convolution.conv2d(x.reshape(shape), weight, window=window, groups=groups), -3, 3
            )
            grad = convolution.conv2d_weight_grad(x.reshape(shape), y, window=window, groups=groups)
            # Whether padding times a weight that is NaN counts is for each engine to say.
            weight = np.clip(np.nan_to_num(grad), -3, 3)
            return convolution.conv2d_input_grad(y, weight, groups=groups, **place)

        def pool(x):
            x = np.where(x == x, x, 0).reshape(shape)
            y = pooling.max_pool2d(x, window=window)
            total = pooling.sum_pool2d(x, window=window)
            return pooling.max_pool2d_grad(x, y, total, window=window) + pooling.sum_pool2d_grad(
                total, **place
            )

        if choose((True, False)):
            return [pool]
        return convolve, self.operand((*size, channels // groups, groups * choose((1, 3, 16))))

    def grow(self):
        floats = [i for i, value in enumerate(self.values) if value.dtype.kind == "f"]
        index = self.choose(floats[:-4:-1] + floats[-1:] * 3 + floats[:1])
        x = self.values[index]
        kinds = [self.unary, self.binary]
        if x.ndim:
            kinds += [
                self.binary,
                self.reduce,
                self.centre,
                self.matmul,
                self.matmul,
                self.transpose,
            ]
            kinds += [self.reshape, self.slice, self.join, self.pad, self.gather, self.scatter]
            kinds += [self.scan, self.windowed] * (x.size < 3000)
        function, *others = self.choose(kinds)(x)
        result = function(x, *(self.values[i] for i in others))
        if result.size > LARGEST or result.ndim > 5:
            return
        # Keeping values small keeps every sum exact.
        step = (
            function
            if not np.any(np.abs(result) > 9)
            else lambda *args: np.clip(function(*args), -9, 9)
        )
        self.steps.append((len(self.values), step, (index, *others)))
        self.values.append(step(x, *(self.values[i] for i in others)))


def random_program(choose):
    """A function and its arguments."""
    dtype = choose((np.float32, np.float32, np.float64))
    builder = Builder(choose, dtype)
    builder.new(random_array(choose, random_shape(choose, choose(SIZES)), dtype, choose((0, 0, 1))))
    for _ in range(choose(range(3, 12))):
        builder.grow()
    wanted = [place for place, _, _ in builder.steps if choose((0, 0, 1))] + [
        len(builder.values) - 1
    ]

    def program(*arguments):
        values = dict(zip(builder.inputs, arguments))
        for place, step, operands in builder.steps:
            values[place] = step(*(values[i] for i in operands))
        return [values[place] for place in wanted]

    return program, list(builder.inputs.values())
