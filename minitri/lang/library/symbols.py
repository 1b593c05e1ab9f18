"""Calls by symbol. A name leads to a library of the user's, or if it is one of libdevice's, to the math library."""

from __future__ import annotations

import os
import re
from typing import Any

from minitri.errors import CompilationError, LinkError
from minitri.external.files import read_library, stamp
from minitri.external.symbols import Library
from minitri.lang.library import libdevice
from minitri.lang.python.context import current
from minitri.lang.semantics import arithmetic, checks
from minitri.lang.semantics.constants import unwrap
from minitri.lang.semantics.context import builtin
from minitri.lang.semantics.conversions import as_tensor, common_shape, convert
from minitri.lang.semantics.dtypes import dtype, get_int_dtype
from minitri.lang.semantics.external import call_external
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


def _libraries(paths: list[str]) -> list[Library]:
    """Each launch looks at the files again, so that editing one compiles the kernel anew."""
    for path in paths:
        current().reads.note(stamp(path), stamp, path)
    return list({library.digest: library for library in map(read_library, paths)}.values())


@builtin
def extern_elementwise(
    lib_name: Any, lib_path: Any, args: Any, arg_type_symbol_dict: Any, is_pure: Any
) -> tensor | None:
    """Call the symbol that `arg_type_symbol_dict` has for the arguments' types, and give the type that it names.

    It is looked for in the launch's `extern_libs`, and in `lib_path` if that is given.
    """
    operands = [as_tensor(each) for each in checks.sequence(args)]
    types = tuple(each.dtype for each in operands)
    if types not in arg_type_symbol_dict:
        choices = " or ".join(f"({', '.join(map(str, each))})" for each in arg_type_symbol_dict)
        raise CompilationError(f"this function takes {choices}, not ({', '.join(map(str, types))})")
    symbol, result_type = arg_type_symbol_dict[types]
    symbol = checks.string(unwrap(symbol), "a symbol")
    result = checks.scalar_type(unwrap(result_type))
    is_math = symbol.startswith("__nv_") and _find(symbol.removeprefix("__nv_")) is not None
    paths = list(current().options.libraries)
    if lib_path and not is_math:  # for the math library's it names libdevice, which is bitcode
        named = os.fspath(lib_path) if isinstance(lib_path, os.PathLike) else lib_path
        paths.append(os.path.abspath(checks.string(named, "`lib_path`")))
    try:
        libraries = _libraries(paths)
        if is_math and not any(symbol in library.symbols for library in libraries):
            return _call_math(symbol.removeprefix("__nv_"), operands, result)
        if libraries:
            return call_external(libraries, symbol, operands, result, checks.flag(is_pure, "`is_pure`"))
    except LinkError as error:
        raise CompilationError(str(error)) from None
    raise CompilationError(
        f"`{symbol}` is not among the `__nv_` functions of the math library, and the launch names no other library. "
        "Give it the PTX or the cubin that has the function, as in `extern_libs={'mine': 'mine.ptx'}`."
    )


def _call_math(name: str, operands: list[tensor], result: dtype) -> tensor:
    if match := _SIGNED.fullmatch(name):
        operands = [convert(x, get_int_dtype(x.dtype.int_bitwidth, not match["unsigned"])) for x in operands]
    return convert(current().call(_find(name), operands, {}), result, common_shape(*operands))
