"""The processes that the steps start."""

import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path
from typing import Any

Rows = dict[str, dict[str, Any]]


class Job:
    """It has a process group of its own, so that stopping it stops its children too."""

    def __init__(self, command: list[str | Path], variables: dict[str, str], log: Path) -> None:
        self.log = log
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                command,
                env=os.environ | variables,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def stop(self) -> None:
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def finish(self, deadline: float) -> str | None:
        """What went wrong, if anything did."""
        try:
            status = self.process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            self.stop()
            return f"OUT OF TIME, see {self.log.name}"
        return f"FAILED, see {self.log.name}" if status != 0 else None

    def text(self) -> str:
        return self.log.read_text(errors="replace")

    def rows(self) -> Rows:
        """The lines of JSON that it has printed, by their names."""
        lines = re.findall(r'^\{".*\}$', self.text(), re.MULTILINE)
        return {row["name"]: row for row in map(json.loads, lines)}
