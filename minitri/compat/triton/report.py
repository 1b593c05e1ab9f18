"""`perf_report`: a function's figures over a range of inputs, as a table, a CSV file and a plot.

Only plots need matplotlib, and only `return_df` needs pandas.
"""

from __future__ import annotations

import csv
import dataclasses
import html
import importlib.util
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any


@dataclasses.dataclass
class Benchmark:
    """One plot: the function is called for each of `x_vals` with each of `line_vals`, and always with `args`."""

    x_names: list[str]
    x_vals: list[Any]
    line_arg: str
    line_vals: list[Any]
    line_names: list[str]
    plot_name: str
    args: dict[str, Any]
    xlabel: str = ""
    ylabel: str = ""
    x_log: bool = False
    y_log: bool = False
    styles: list[tuple[str, str]] | None = None


class _Results:
    """For each input, each line's figure with its low and high ends, which may be None."""

    def __init__(self, benchmark: Benchmark, fn: Callable[..., Any], keywords: dict[str, Any]) -> None:
        self.benchmark = benchmark
        self.inputs = [
            list(x) if isinstance(x, list | tuple) else [x] * len(benchmark.x_names) for x in benchmark.x_vals
        ]
        self.figures: list[list[tuple[Any, ...]]] = []
        for values in self.inputs:
            if len(values) != len(benchmark.x_names):
                raise ValueError(f"{values} should have a value for each of {benchmark.x_names}")
            given = dict(zip(benchmark.x_names, values, strict=True)) | benchmark.args | keywords
            answers = [fn(**given, **{benchmark.line_arg: line}) for line in benchmark.line_vals]
            self.figures.append([tuple(x) if isinstance(x, list | tuple) else (x, None, None) for x in answers])

    def table(self, difference: bool) -> list[list[Any]]:
        """The headings, and then the rows."""
        unit = f" ({self.benchmark.ylabel})" if self.benchmark.ylabel else ""
        headings = [*self.benchmark.x_names, *(name + unit for name in self.benchmark.line_names)]
        rows = [[*x, *(line[0] for line in lines)] for x, lines in zip(self.inputs, self.figures, strict=True)]
        if difference and len(self.benchmark.line_names) == 2:
            return [[*headings, "Diff"], *([*row, row[-1] - row[-2]] for row in rows)]
        return [headings, *rows]

    def plot(self, show: bool, file: Path | None) -> None:
        import matplotlib.pyplot as pyplot

        benchmark = self.benchmark
        xs = [values[0] for values in self.inputs]
        figure, axes = pyplot.subplots()
        for at, name in enumerate(benchmark.line_names):
            middles, lows, highs = zip(*(lines[at] for lines in self.figures), strict=True)
            colour, dashes = benchmark.styles[at] if benchmark.styles else (None, None)
            (line,) = axes.plot(xs, middles, label=name, color=colour, linestyle=dashes)
            if None not in lows + highs:
                axes.fill_between(xs, lows, highs, alpha=0.15, color=line.get_color())
        axes.set(xlabel=benchmark.xlabel or benchmark.x_names[0], ylabel=benchmark.ylabel)
        axes.set(xscale="log" if benchmark.x_log else "linear", yscale="log" if benchmark.y_log else "linear")
        axes.legend()
        if file:
            figure.savefig(file)
        if show:
            pyplot.show()
        pyplot.close(figure)


def _texts(table: list[list[Any]], precision: int) -> list[list[str]]:
    return [[f"{cell:.{precision}f}" if isinstance(cell, float) else str(cell) for cell in row] for row in table]


class Mark:
    """A function with its benchmarks."""

    def __init__(self, fn: Callable[..., Any], benchmarks: Benchmark | Sequence[Benchmark]) -> None:
        self.fn = fn
        self.benchmarks = benchmarks

    def run(
        self,
        show_plots: bool = False,
        print_data: bool = False,
        save_path: str | Path = "",
        return_df: bool = False,
        diff_col: bool = False,
        save_precision: int = 6,
        **keywords: Any,
    ) -> Any:
        benchmarks = [self.benchmarks] if isinstance(self.benchmarks, Benchmark) else self.benchmarks
        tables = []
        images = []
        folder = Path(save_path)
        for benchmark in benchmarks:
            results = _Results(benchmark, self.fn, keywords)
            name = benchmark.plot_name
            tables.append(results.table(diff_col))
            texts = _texts(tables[-1], save_precision)
            if print_data:
                widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
                print(f"{name}:", *("  ".join(map(str.rjust, row, widths)) for row in texts), sep="\n")
            if save_path:
                folder.mkdir(parents=True, exist_ok=True)
                with (folder / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
                    csv.writer(file).writerows(texts)
            if name and (show_plots or save_path) and importlib.util.find_spec("matplotlib"):
                results.plot(show_plots, folder / f"{name}.png" if save_path else None)
                images.append(f'<img src="{html.escape(name)}.png">')
            elif show_plots:
                print("minitri: plots need matplotlib (`pip install matplotlib`)", file=sys.stderr)
        if save_path and images:
            (folder / "results.html").write_text("\n".join(["<!doctype html>", *images]), encoding="utf-8")
        if not return_df:
            return None
        import pandas

        frames = [pandas.DataFrame(rows, columns=headings) for headings, *rows in tables]
        return frames[0] if isinstance(self.benchmarks, Benchmark) else frames


def perf_report(benchmarks: Benchmark | Sequence[Benchmark]) -> Callable[[Callable[..., Any]], Mark]:
    """Decorate a function that gives a figure, or (figure, low, high). The result's `run` makes the report."""
    return lambda fn: Mark(fn, benchmarks)
