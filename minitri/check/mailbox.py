"""How the processes of one check keep in touch: a private folder, which the setting `check_folder` names.

The process that started the check leaves its options there. The others send a file for each launch as soon as it ends,
so nothing is lost if they are killed or leave by `os._exit`.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from minitri.check.options import Options
from minitri.check.report import Report


class Mailbox:
    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)

    def _write(self, name: str, content: object) -> None:
        """A reader sees the whole file or none."""
        draft = self._folder / f"draft-{os.getpid()}-{threading.get_ident()}"
        with contextlib.suppress(FileNotFoundError):  # this process has outlived the check
            draft.write_bytes(pickle.dumps(content))
            draft.replace(self._folder / name)

    def announce(self, options: Options) -> None:
        self._write("options", options)

    def options(self) -> Options | None:
        """None if the check is over."""
        try:
            options: Options = pickle.loads((self._folder / "options").read_bytes())
        except FileNotFoundError:
            return None
        return options

    def send(self, report: Report) -> None:
        self._write(f"report-{time.time_ns()}-{os.getpid()}-{os.urandom(4).hex()}", report)

    def receive(self) -> Iterator[Report]:
        for path in sorted(self._folder.glob("report-*")):
            report = pickle.loads(path.read_bytes())
            path.unlink()
            yield report
