"""The functions that a C program calls: their declarations, which are the header, and their definitions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import minitri
from minitri.export.ctext import commented, parameter_names
from minitri.export.plan import Plan
from minitri.export.signature import ONE, Hints, Slot
from minitri.runtime.source import type_string
from minitri.target import Target

_DECLARATIONS = """\
/* Start with every field zero, and set those that you need. */
typedef struct {{
    int config; /* the configuration to use, from 1; or 0 for the first that applies and fits the GPU */
{sizes}    const char *variant; /* is set to a description of the variant that was launched, or to NULL */
}} {name}_options;

/* Launches the kernel on a stream, in the stream's context. It does not wait. Any thread may call it. */
{launch};

/* The same with options, which may be NULL. */
{launch_with};

/* Loads every variant into the stream's context now. Otherwise each is loaded when it is first needed. */
CUresult {name}_load(CUstream stream);

/* Waits for the stream's context, and unloads the variants from it. No other thread may be launching them. */
CUresult {name}_unload(CUstream stream);
"""

_DEFINITIONS = """\
CUresult {name}_with({parameters}, {name}_options *minitri_options) {{
    {name}_options minitri_defaults;
    memset(&minitri_defaults, 0, sizeof minitri_defaults);
    if (!minitri_options) minitri_options = &minitri_defaults;
    const minitri_argument minitri_arguments[] = {{
{rows}    }};
    return minitri_launch(minitri_stream, minitri_arguments, minitri_options->config, &minitri_options->variant);
}}

CUresult {name}({parameters}) {{
    return {name}_with({arguments}, NULL);
}}

CUresult {name}_load(CUstream minitri_stream) {{ return minitri_load(minitri_stream); }}

CUresult {name}_unload(CUstream minitri_stream) {{ return minitri_unload(minitri_stream); }}
"""

_HEADER = """\
{comment}

#ifndef MINITRI_EXPORTED_{name}
#define MINITRI_EXPORTED_{name}

#include <cuda.h>
{includes}
#ifdef __cplusplus
extern "C" {{
#endif

{declarations}
#ifdef __cplusplus
}}
#endif

#endif
"""


def header_of(name: str, comment: Iterable[str], declarations: str, includes: Iterable[str] = ()) -> str:
    """A header that C and C++ can both include, more than once."""
    lines = [f"Written by minitri {minitri.VERSION}. Do not edit it.", "", *comment]
    return _HEADER.format(
        comment="/*" + "\n *".join(f" {commented(line)}".rstrip() for line in lines) + "\n */",
        name=name,
        includes="".join(f"#include <{each}>\n" for each in sorted({"stdbool.h", "stddef.h", "stdint.h", *includes})),
        declarations=declarations,
    )


def _spell(slots: Sequence[Slot], hints: Hints) -> str:
    facts = [
        f"{slot.name} == 1" if hint == ONE else f"{slot.name} % {hint} == 0"
        for slot, hint in zip(slots, hints, strict=False)
        if hint
    ]
    return ", ".join(facts) or "any arguments"


class Interface:
    def __init__(self, name: str, plan: Plan) -> None:
        self.name = name
        self.plan = plan
        self.names = parameter_names((slot.name for slot in plan.slots), ("stream", "options", f"{name}_options"))

    def prototype(self, suffix: str = "", *more: str) -> str:
        own = (f"{slot.c_type} {name}" for slot, name in zip(self.plan.slots, self.names, strict=True))
        return f"CUresult {self.name}{suffix}({', '.join(['CUstream stream', *own, *more])})"

    def header(self, targets: Iterable[Target]) -> str:
        plan = self.plan
        types = ", ".join(f"{slot.name}: {type_string(slot.type)}" for slot in plan.signature.slots)
        comment = [
            f"Kernel: {plan.function.__name__}({types})",
            *(f"Constant: {name}={value!r}" for name, value in plan.signature.constants.items()),
            f"Grid: {plan.grid}",
            *([f"When: {plan.when}"] if plan.when else []),
            f"Targets: {', '.join(target.name for target in targets)}",
            *(f"Configuration {number}: {config}" for number, config in enumerate(plan.configurations, 1)),
            *(f"Alignment {number}: {_spell(plan.slots, hints)}" for number, hints in enumerate(plan.alignments, 1)),
            *(f"Assumed, and NOT tested: {switch}" for switch in sorted(plan.promised)),
        ]
        pointers = [name for slot, name in zip(plan.slots, self.names, strict=True) if slot.type.is_ptr()]
        explanation = "    /* The bytes that each array spans from its pointer on; or 0, to ask the driver. */\n"
        declarations = _DECLARATIONS.format(
            name=self.name,
            sizes=explanation * bool(pointers) + "".join(f"    size_t {name}_bytes;\n" for name in pointers),
            launch=self.prototype(),
            launch_with=self.prototype("_with", f"{self.name}_options *options"),
        )
        return header_of(self.name, comment, declarations)

    def definitions(self) -> str:
        """The parameters have names of our own here, so that none can hide a function or meet a macro."""
        slots = self.plan.slots
        locals_ = [f"minitri_{at}" for at in range(len(slots))]
        rows = []
        for slot, name, local in zip(slots, self.names, locals_, strict=True):
            value = "0" if slot.type.is_floating() else f"(int64_t){local}"
            size = f"minitri_options->{name}_bytes" if slot.type.is_ptr() else "0"
            rows.append(f"        {{&{local}, {value}, {size}}},\n")
        typed = (f"{slot.c_type} {local}" for slot, local in zip(slots, locals_, strict=True))
        return _DEFINITIONS.format(
            name=self.name,
            parameters=", ".join(["CUstream minitri_stream", *typed]),
            arguments=", ".join(["minitri_stream", *locals_]),
            rows="".join(rows) or "        {NULL, 0, 0},\n",
        )
