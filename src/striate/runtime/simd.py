"""SIMD vectors for numba kernels, where the layout in registers matters more than LLVM's vectorizer can tell.

A vector is 64 bytes of one floating-point type. LLVM maps it to the registers that the processor has, so no
instruction set is required. Vectors support `+`, `-`, `*` and `max`, also with a scalar as the second operand. `max`
ignores a NaN in its second operand, and `a > b` returns an integer with one bit per lane. Arrays must be C-contiguous.
They are indexed as if they were flat, without bounds checks.

numba's cache does not detect edits to this file: delete the kernels' `__pycache__` after one.
"""

import operator
from collections.abc import Callable
from itertools import batched
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from striate.runtime.compilation import compile_kernel

VECTOR_BYTES = 64
_INDEX_TYPE = ir.IntType(32)
_intrinsic: Callable[..., Any] = intrinsic  # Callers omit the typing context, which numba's annotations do not allow.


class _Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.lane_count = 8 * VECTOR_BYTES // dtype.bitwidth
        super().__init__(f"vector({dtype})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: _Vector) -> None:
        element_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element_type, vector_type.lane_count))


def _get_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index], inbounds=True)


def _build_vector(builder: Any, elements: list[Any]) -> Any:
    vector = ir.VectorType(elements[0].type, len(elements))(ir.Undefined)
    for lane, element in enumerate(elements):
        vector = builder.insert_element(vector, element, _INDEX_TYPE(lane))
    return vector


def _convert_operand(context: Any, builder: Any, value: Any, value_type: Any, vector_type: _Vector) -> Any:
    if value_type == vector_type:
        return value
    scalar = context.cast(builder, value, value_type, vector_type.dtype)
    return _build_vector(builder, [scalar] * vector_type.lane_count)


@_intrinsic
def count_lanes(typing_context: Any, array: Any) -> Any:
    """Return the number of elements of `array` in one vector, as a compile-time constant."""
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, _Vector(array.dtype).lane_count)


@_intrinsic
def find_lowest_bit(typing_context: Any, bits: Any) -> Any:
    """Return the index of the lowest set bit of a non-zero integer."""
    return types.int64(types.int64), lambda _, builder, __, arguments: builder.cttz(arguments[0], cgutils.true_bit)


@_intrinsic
def create_zero_vector(typing_context: Any, array: Any) -> Any:
    """Return a vector of zeros with the dtype of `array`."""
    vector_type = _Vector(array.dtype)
    return vector_type(array), lambda context, *_: context.get_constant_null(vector_type)


@_intrinsic
def load_vector(typing_context: Any, array: Any, index: Any) -> Any:
    """Return the vector that starts at `array.flat[index]`."""
    vector_type = _Vector(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _get_pointer(context, builder, array, *arguments)
        return builder.load(builder.bitcast(pointer, context.get_value_type(vector_type).as_pointer()), align=1)

    return vector_type(array, types.intp), generate


@_intrinsic
def store_vector(typing_context: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write `vector` from `array.flat[index]` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _get_pointer(context, builder, array, *arguments[:2])
        builder.store(arguments[2], builder.bitcast(pointer, arguments[2].type.as_pointer()), align=1)

    return types.none(array, types.intp, _Vector(array.dtype)), generate


@_intrinsic
def gather_vector(typing_context: Any, array: Any, offset: Any, indices: Any, start: Any) -> Any:
    """Return the vector of `array.flat[offset + indices[start + lane]]`, for unsigned `indices`."""
    vector_type = _Vector(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        origin = _get_pointer(context, builder, array, *arguments[:2])
        first_index = _get_pointer(context, builder, indices, *arguments[2:])
        elements = []
        for lane in range(vector_type.lane_count):
            index = builder.zext(builder.load(builder.gep(first_index, [_INDEX_TYPE(lane)])), cgutils.intp_t)
            elements.append(builder.load(builder.gep(origin, [index], inbounds=True)))
        return _build_vector(builder, elements)

    return vector_type(array, types.intp, indices, types.intp), generate


@_intrinsic
def where_positive(typing_context: Any, vector: Any, if_true: Any, if_false: Any) -> Any:
    """Return the equivalent of `np.where(vector > 0, if_true, if_false)`, where each choice is a vector or a scalar."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        choices = [_convert_operand(context, builder, arguments[i], signature.args[i], vector) for i in (1, 2)]
        return builder.select(builder.fcmp_ordered(">", arguments[0], arguments[0].type(None)), *choices)

    return vector(vector, if_true, if_false), generate


@_intrinsic
def reduce_max(typing_context: Any, vector: Any) -> Any:
    """Return the largest lane of `vector`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = [builder.extract_element(arguments[0], _INDEX_TYPE(lane)) for lane in range(vector.lane_count)]
        while len(lanes) > 1:
            lanes = [_select_larger(builder, *pair) for pair in batched(lanes, 2)]
        return lanes[0]

    return vector.dtype(vector), generate


def _select_larger(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", first, second), second, first)


def _compare_greater(builder: Any, first: Any, second: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_ordered(">", first, second), ir.IntType(first.type.count))
    return builder.zext(bits, ir.IntType(64))


def _register_operator(function: Any, generate: Callable[..., Any], result_type: Any = None) -> None:
    @type_callable(function)
    def infer_type(context: Any) -> Any:
        return lambda first, second: (result_type or first) if isinstance(first, _Vector) else None

    @lower_builtin(function, _Vector, _Vector)
    @lower_builtin(function, _Vector, types.Number)
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        second = _convert_operand(context, builder, arguments[1], signature.args[1], signature.args[0])
        return generate(builder, arguments[0], second)


_register_operator(operator.add, lambda builder, *operands: builder.fadd(*operands, flags=["contract"]))
_register_operator(operator.sub, lambda builder, *operands: builder.fsub(*operands, flags=["contract"]))
_register_operator(operator.mul, lambda builder, *operands: builder.fmul(*operands, flags=["contract"]))
_register_operator(operator.gt, _compare_greater, types.int64)
_register_operator(max, _select_larger)


@compile_kernel
def compute_max_magnitude(values: np.ndarray) -> float:
    """Return the largest absolute value, ignoring NaN."""
    lane_count = count_lanes(values)
    end = len(values) - len(values) % lane_count
    largest = create_zero_vector(values)
    for k in range(0, end, lane_count):
        vector = load_vector(values, k)
        largest = max(largest, max(vector, vector * -1))
    result = reduce_max(largest)
    for k in range(end, len(values)):
        if abs(values[k]) > result:
            result = abs(values[k])
    return result
