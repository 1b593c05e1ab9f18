"""Has a kernel's assertions compiled in, though it was launched without `debug`."""

from __future__ import annotations

import contextlib
import io
import warnings

import attrs

from minitri.errors import CompilationError
from minitri.lang.python.source import SourceFunction
from minitri.runtime.compiler import Request


def _is_current(request: Request) -> bool:
    """Whether the front end would still make the same kernel."""
    try:
        return attrs.evolve(request, translations={}).digest == request.digest
    except CompilationError:
        return False


def with_assertions(request: Request) -> Request:
    """The front end runs again. Integers may still wrap, which `debug` by itself would forbid."""
    build = request.options.build
    if build.debug or not isinstance(request.function, SourceFunction):
        return request
    # The program has already seen what `static_print` and `static_warn` have to say.
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # A kernel that was compiled before a global changed must not become another kernel.
        if not _is_current(request):
            return request
        options = attrs.evolve(request.options, build=attrs.evolve(build, debug=True, sanitize_overflow=False))
        debugged = attrs.evolve(request, options=options, translations={})
        return debugged if debugged.translation.kernel.body.find("assert") else request
