"""`minitri passes` lists the passes in order, and `minitri passes NAME` explains one."""

from __future__ import annotations

import argparse

from minitri.errors import TritonError
from minitri.passes.table import CHOICES, PASSES, nearest


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", help="the pass to explain in full")


def run(arguments: argparse.Namespace) -> int:
    if arguments.name:
        explanations = CHOICES | {each.name: each.explanation for each in PASSES}
        if arguments.name not in explanations:
            hint = nearest(arguments.name, explanations) or "."
            raise TritonError(f"there is no pass {arguments.name!r}{hint} `minitri passes` lists them")
        print(explanations[arguments.name])
        return 0
    for level, title in (("tile", "On tile IR"), ("gpu", "On GPU IR")):
        print(f"{title}:")
        for each in (each for each in PASSES if each.level == level):
            print(f"  {'*' if each.required else ' '} {each.name:17} {each.explanation.splitlines()[0]}")
    print("Choices within passes:")
    for name, meaning in CHOICES.items():
        print(f"    {name:17} {meaning}")
    print("\nThose marked * are required. Any other can be switched off: `disable=` in a launch, or MINITRI_DISABLE.")
    return 0
