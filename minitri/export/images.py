"""The machine code and the PTX of an export, as C. Variants that have the same code share one image."""

from __future__ import annotations

import warnings
from concurrent.futures import ThreadPoolExecutor

from minitri.driver import ptxas
from minitri.export.ctext import ExportError, string
from minitri.runtime.kernel import CompiledKernel
from minitri.runtime.parallel import count_jobs
from minitri.target import TARGETS

# The standards promise only strings of some thousand bytes, but GCC and Clang have no limit.
_OPENING = '#pragma GCC diagnostic push\n#pragma GCC diagnostic ignored "-Woverlength-strings"\n'
_CLOSING = "#pragma GCC diagnostic pop\n"


class Images:
    def __init__(self, keeps_ptx: bool) -> None:
        self.keeps_ptx = keeps_ptx
        self._numbers: dict[tuple[object, ...], int] = {}
        self._kernels: list[CompiledKernel] = []
        if ptxas.find() is None:
            if not keeps_ptx:
                raise ExportError(f"there is no ptxas to make machine code, so PTX is needed. {ptxas.INSTALL}")
            warnings.warn("there is no ptxas, so only PTX is exported, for the driver to assemble", stacklevel=2)

    def __len__(self) -> int:
        return len(self._kernels)

    def number(self, kernel: CompiledKernel) -> int:
        key = kernel.program.ptx, kernel.program.shared, kernel.request.options.ptxas
        if key not in self._numbers:
            self._numbers[key] = len(self._kernels)
            self._kernels.append(kernel)
        return self._numbers[key]

    def write(self) -> str:
        with ThreadPoolExecutor(count_jobs()) as pool:  # each ptxas is a process of its own
            assemblies = list(pool.map(lambda kernel: kernel.assemble(kernel.program.target), self._kernels))
        data = []
        rows = []
        for number, (kernel, assembly) in enumerate(zip(self._kernels, assemblies, strict=True)):
            program = kernel.program
            fields = [string(program.name)]
            for kind, code in (("cubin", assembly and assembly.cubin), ("ptx", self.keeps_ptx and program.ptx)):
                name = f"minitri_{kind}_{number}"
                fields.append(name if code else "NULL")
                if code:
                    data.append(f"static const char {name}[] __attribute__((aligned(16))) =\n{string(code)};\n")
            rows.append(f"    {{{', '.join(fields)}, {TARGETS[program.target].capability // 10}, {program.shared}}},\n")
        table = f"static const minitri_image minitri_images[] = {{\n{''.join(rows)}}};\n"
        return "\n".join([_OPENING, *data, _CLOSING, table])
