"""The types and the builtins, under the path that Triton has for them."""

from builtins import slice, tuple

from minitri.lang.library import symbols
from minitri.lang.library.polling import atomic_poll
from minitri.lang.python import aggregates
from minitri.lang.python.aggregates import aggregate_replace
from minitri.lang.python.ranges import condition, range, static_range
from minitri.lang.semantics import context, dtypes, shapes
from minitri.lang.semantics.arithmetic import add, clamp, maximum, minimum, mul, sub, where
from minitri.lang.semantics.constants import PropagateNan, constexpr_type, unwrap
from minitri.lang.semantics.context import foreign_builtin, must_use_result
from minitri.lang.semantics.conversions import cast, to_tensor
from minitri.lang.semantics.debugging import device_assert, expect_zero, static_assert, static_print
from minitri.lang.semantics.descriptors import (
    load_tensor_descriptor,
    make_tensor_descriptor,
    store_tensor_descriptor,
    tensor_descriptor,
)
from minitri.lang.semantics.dot import dot
from minitri.lang.semantics.dtypes import (
    TRITON_MAX_TENSOR_NUMEL,
    block_type,
    dtype,
    pointer_type,
    tensor_descriptor_type,
    tuple_type,
    void,
)
from minitri.lang.semantics.memory import (
    atomic_add,
    atomic_and,
    atomic_cas,
    atomic_load,
    atomic_max,
    atomic_min,
    atomic_or,
    atomic_store,
    atomic_xchg,
    atomic_xor,
    load,
    store,
)
from minitri.lang.semantics.primitives import (
    assume,
    debug_barrier,
    inline_asm_elementwise,
    max_constancy,
    max_contiguous,
    multiple_of,
    num_programs,
    program_id,
)
from minitri.lang.semantics.printing import device_print
from minitri.lang.semantics.reductions import associative_scan, histogram, map_elementwise, reduce
from minitri.lang.semantics.scaled_dot import dot_scaled
from minitri.lang.semantics.shapes import (
    arange,
    broadcast,
    broadcast_to,
    cat,
    expand_dims,
    full,
    gather,
    join,
    permute,
    reshape,
    split,
    trans,
    view,
)
from minitri.lang.semantics.tensor import tensor
from minitri.lang.semantics.tiles import advance, make_block_ptr
from minitri.language._annotations import (
    bfloat16,
    const,
    constexpr,
    float8e4b8,
    float8e4b15,
    float8e4nv,
    float8e5,
    float8e5b16,
    float16,
    float32,
    float64,
    int1,
    int8,
    int16,
    int32,
    int64,
    pi32_t,
    uint8,
    uint16,
    uint32,
    uint64,
)

__all__ = [
    "TRITON_MAX_TENSOR_NUMEL", "PropagateNan", "add", "advance", "aggregate_replace", "arange", "associative_scan",
    "assume", "atomic_add", "atomic_and", "atomic_cas", "atomic_load", "atomic_max", "atomic_min", "atomic_or",
    "atomic_poll", "atomic_store", "atomic_xchg", "atomic_xor", "bfloat16", "block_type", "broadcast", "broadcast_to",
    "cast", "cat", "clamp", "condition", "const", "constexpr", "constexpr_type", "debug_barrier", "device_assert",
    "device_print", "dot", "dot_scaled", "dtype", "expand_dims", "expect_zero", "float8e4b8", "float8e4b15",
    "float8e4nv", "float8e5", "float8e5b16", "float16", "float32", "float64", "full", "gather", "histogram",
    "inline_asm_elementwise", "int1", "int8", "int16", "int32", "int64", "join", "load", "load_tensor_descriptor",
    "make_block_ptr", "make_tensor_descriptor", "map_elementwise", "max_constancy", "max_contiguous", "maximum",
    "minimum", "mul", "multiple_of", "must_use_result", "num_programs", "permute", "pi32_t", "pointer_type",
    "program_id", "range", "reduce", "reshape", "slice", "split", "static_assert", "static_print", "static_range",
    "store", "store_tensor_descriptor", "sub", "tensor", "tensor_descriptor", "tensor_descriptor_type", "to_tensor",
    "trans", "tuple", "tuple_type", "uint8", "uint16", "uint32", "uint64", "view", "void", "where",
]  # fmt: skip

# Triton does not export these from `tl`, but libraries reach for them here.
builtin = extern = foreign_builtin
_aggregate = aggregates.aggregate
extern_elementwise = symbols.extern_elementwise
tensor_descriptor_base = tensor_descriptor
_unwrap_if_constexpr = unwrap
CONSTEXPR_0 = constexpr(0)
TRITON_BUILTIN = "__triton_builtin__"
get_int_dtype = dtypes.get_int_dtype
is_builtin = context.is_builtin
item = shapes.item
