"""A call of a function in a library of the user's."""

from __future__ import annotations

import re
from collections.abc import Sequence

from minitri.errors import CompilationError
from minitri.external import calls
from minitri.external.linking import check_target
from minitri.external.ptx import NAME
from minitri.external.resolution import Needs
from minitri.external.symbols import Library
from minitri.ir import Type
from minitri.lang.semantics.context import current
from minitri.lang.semantics.conversions import common_shape, convert, expand
from minitri.lang.semantics.dtypes import dtype, int32, void
from minitri.lang.semantics.tensor import emit_op, tensor
from minitri.target import TARGETS


def call_external(
    libraries: Sequence[Library], symbol: str, operands: Sequence[tensor], result: dtype, is_pure: bool
) -> tensor | None:
    """Calls the function once for each element."""
    if not re.fullmatch(NAME, symbol, re.ASCII):
        raise CompilationError(f"{symbol!r} cannot be the name of a function in PTX")
    needs = Needs(libraries, [symbol])
    for library in needs.libraries:
        check_target(library, TARGETS[current().options.target])
    callee = needs.functions[symbol]
    taken = [each.dtype.element for each in operands]
    given = None if result == void else result.element
    signature = calls.signature_for(callee, taken, given)
    if callee:
        calls.check_call(callee, signature, taken, given)
    if is_pure and not (given and signature.results):
        raise CompilationError(f"`{symbol}` has no result, so it must be called with `is_pure=False`")
    shape = common_shape(*operands)
    promoted = [convert(x, int32) if x.dtype.is_int() and x.dtype.primitive_bitwidth < 32 else x for x in operands]
    op = emit_op(
        "asm",
        [expand(each, shape).handle for each in promoted],
        [Type(given, shape)] if given else [],
        text=calls.call_text(symbol, signature, given),
        constraints=calls.constraints(taken, given),
        pack=1,
        pure=is_pure,
        calls=symbol,
        libraries=tuple((library.path, library.digest) for library in needs.libraries),
    )
    return tensor(op.results[0], result) if given else None
