"""Times kernels with blocks of their true size against the same text padded by hand, on one GPU.

    python bench/any_size.py [--only PREFIX ...] [--json FILE]

Each contender gets its best of the same configurations, and every result is checked. It needs torch and Triton.
"""

import argparse
import json
import pathlib

import torch
from any_size_workloads import WORKLOADS
from compare import cell, measure, print_row, ratio
from compilers import load_kernels


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", default=[""], metavar="PREFIX", help="the rows to run")
    parser.add_argument("--json", type=pathlib.Path, help="keep the figures here")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a GPU")

    kernels = load_kernels("minitri")
    contenders = {
        "padded, Triton": (load_kernels("triton"), {"exact": False}),
        "padded": (kernels, {"exact": False}),
        "exact": (kernels, {"exact": True}),
    }
    columns = [*contenders, "vendor"]
    others = [who for who in columns if who != "exact"]
    print(torch.cuda.get_device_name(), end="\n\n")
    print_row("Row", "Unit", *columns, *(f"x {who}" for who in others))
    print_row(*["---"] * (2 + len(columns) + len(others)))
    rows = {}
    for name in (name for name in WORKLOADS if name.startswith(tuple(arguments.only))):
        row = rows[name] = measure(WORKLOADS[name], contenders)
        rates = ["FAILED" if who in row["failed"] else cell(row["rate"].get(who), ".0f") for who in columns]
        print_row(name, row["unit"], *rates, *(cell(ratio(row["rate"], "exact", who), ".2f") for who in others))
        if arguments.json:
            arguments.json.write_text(json.dumps(rows, indent=1))
    failures = [f"{name}, {who}: {why}" for name, row in rows.items() for who, why in row["failed"].items()]
    raise SystemExit("\n".join(failures) or 0)


if __name__ == "__main__":
    main()
