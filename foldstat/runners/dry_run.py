"""`--dry-run`: plan the first pass as a runner would, print the plan, and stop."""

import json
from collections.abc import Sequence
from typing import NoReturn

from foldstat.core.redaction import redact_strings
from foldstat.engine.runner import Runner
from foldstat.engine.task_spec import TaskPass
from foldstat.mappers.splits import Split
from foldstat.storage.streams import ProgressCallback


class DryRunner(Runner):
    """Prints the plan of `delegate` as JSON and raises SystemExit(0) instead of running it."""

    def __init__(self, delegate: Runner) -> None:
        super().__init__(delegate.launcher)
        self._delegate = self.enter_context(delegate)
        self.reads_pipes = delegate.reads_pipes

    def choose_split_bytes(self, total_bytes: int, block_bytes: int) -> int:
        return self._delegate.choose_split_bytes(total_bytes, block_bytes)

    def run_passes(
        self,
        passes: Sequence[TaskPass],
        splits: Sequence[Split],
        finish: bool,
        progress: ProgressCallback,
    ) -> NoReturn:
        plan = {"runner": self.options.runner or "embedded", **self._delegate.describe_plan(splits)}
        plan["splits"] = [
            # A split with no end is an entire file, which is read as one stream.
            {
                "file": split.input_file.name,
                "start": split.start,
                "end": split.end,
                "bytes": split.stored_bytes,
            }
            for split in splits
        ]
        self.launcher.stdout.write(json.dumps(redact_strings(plan), indent=2).encode() + b"\n")
        self.launcher.stdout.flush()
        raise SystemExit(0)
