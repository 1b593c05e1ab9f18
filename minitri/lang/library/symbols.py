"""Calls of libdevice by symbol. There is no bitcode to link, so each `__nv_` name leads to the math library."""

from __future__ import annotations

import re
from typing import Any

from minitri.errors import CompilationError
from minitri.lang.library import libdevice
from minitri.lang.semantics import arithmetic, checks
from minitri.lang.semantics.context import builtin, current
from minitri.lang.semantics.conversions import as_tensor, common_shape, convert
from minitri.lang.semantics.dtypes import get_int_dtype
from minitri.lang.semantics.tensor import tensor

# How C's names say which types they are for, and what is left once that is taken off. The first that fits is used.
_SPELLINGS = (
    (r"(.*)", r"\1"),
    (r"fast_fdividef", "fast_dividef"),
    (r"fmaf_(r.)", r"fma_\1"),
    (r"powif?", "pow"),
    (r"u?mul(?:64)?hi", "mulhi"),
    (r"(?:f|ll)absf?", "abs"),
    (r"[fd](\w+_r.)", r"\1"),
    (r"u(mul24|sad|r?hadd)", r"\1"),
    (r"(clz|popc|brev|ffs)ll", r"\1"),
    (r"(\w+)[fd]", r"\1"),
)
_EXTREMES = {"max": arithmetic.maximum, "min": arithmetic.minimum}
# The functions whose result depends on whether their integers are signed. The symbol decides, not the argument.
_SIGNED = re.compile(r"(?P<unsigned>u)?(?:mul(?:64)?hi|mul24|sad|r?hadd|(?:ll)?(?:abs|max|min))")


def _find(name: str) -> Any:
    if match := re.fullmatch(r"(?:f|u?(?:ll)?)(max|min)f?", name):
        return _EXTREMES[match[1]]
    for pattern, stem in _SPELLINGS:
        if (match := re.fullmatch(pattern, name)) and match.expand(stem) in vars(libdevice):
            return getattr(libdevice, match.expand(stem))
    return None


@builtin
def extern_elementwise(lib_name: Any, lib_path: Any, args: Any, arg_type_symbol_dict: Any, is_pure: Any) -> tensor:
    """Call the symbol that `arg_type_symbol_dict` has for the arguments' types, and give the type that it names."""
    operands = [as_tensor(each) for each in checks.sequence(args)]
    types = tuple(each.dtype for each in operands)
    if types not in arg_type_symbol_dict:
        choices = " or ".join(f"({', '.join(map(str, each))})" for each in arg_type_symbol_dict)
        raise CompilationError(f"this function takes {choices}, not ({', '.join(map(str, types))})")
    symbol, result_type = arg_type_symbol_dict[types]
    name = checks.string(symbol, "a symbol").removeprefix("__nv_")
    if name == symbol or (function := _find(name)) is None:
        raise CompilationError(
            f"`{symbol}` is not among the `__nv_` functions of the math library, and minitri cannot link bitcode. "
            "Write it as a @jit function, or with `tl.inline_asm_elementwise`."
        )
    if match := _SIGNED.fullmatch(name):
        operands = [convert(x, get_int_dtype(x.dtype.int_bitwidth, not match["unsigned"])) for x in operands]
    return convert(current().call(function, operands, {}), checks.scalar_type(result_type), common_shape(*operands))
