"""A user-defined job with a custom state, two passes, and fault injection in its tasks."""

import os
import signal
import time
from pathlib import Path

from foldstat import Job, Result
from foldstat.mappers.fec.contributions import Gifts
from foldstat.passes import Pass, step
from foldstat.reducers.state import State


class CentsTotal(State):
    cents: int

    @classmethod
    def merge(cls, states):
        return cls(sum(state.cents for state in states))


class FaultyJob(Job):
    source = Gifts

    def configure_options(self):
        self.option("--fault", choices=["die-once", "die", "hang", "raise"])
        self.option("--pid-dir", help="a directory in which tasks record their process IDs")

    def plan(self):
        rows = yield self.store_rows()
        total = yield self.sum_cents().over(rows)
        return Result(rows=rows.collect().head(3), summary={"cents": total.cents, "n": rows.height})

    @step
    def store_rows(self):
        return Pass(self.inject_fault, ["cents"])

    @step
    def sum_cents(self):
        return Pass(lambda block: CentsTotal(block["cents"].sum()), ["cents"])

    def inject_fault(self, block):
        self.block_count = getattr(self, "block_count", 0) + 1
        fault = self.options.fault
        if fault and self.block_count == 2:  # The first block has been stored by now.
            pid_directory = Path(self.options.pid_dir)
            is_first_attempt = not any(pid_directory.iterdir())
            (pid_directory / str(os.getpid())).touch()
            if fault == "raise":
                raise ValueError("injected fault")
            if fault == "hang":
                time.sleep(120)
            if fault == "die" or is_first_attempt:
                os.kill(os.getpid(), signal.SIGKILL)
        return block


if __name__ == "__main__":
    FaultyJob.run()
