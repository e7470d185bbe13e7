"""The script of a task of `make_runner` with `-r local`. It runs one stage of the job."""

import sys
from pathlib import Path
from typing import cast

from foldstat.core.process import configure_process
lazy from foldstat.core import wire
lazy from foldstat.job.base import Job
lazy from foldstat.job.command_line import STEP_CONFIG_FLAG

if __name__ == "__main__":
    configure_process([])
    config_path = sys.argv[sys.argv.index(STEP_CONFIG_FLAG) + 1]
    code, _ = wire.decode(Path(config_path).read_bytes())
    cast("type[Job]", code.load_class()).run()
