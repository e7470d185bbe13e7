"""The `foldstat` command."""

import atexit
import os
import sys

from foldstat.core.process import configure_process
lazy from foldstat.cli import main as cli


def main() -> None:
    configure_process(sys.argv[1:])
    status = None

    @atexit.register  # Registered first, so that it runs last.
    def skip_teardown() -> None:
        if status == 0:  # All output is flushed by then.
            os._exit(0)

    try:
        status = cli.main(sys.argv[1:])
    except KeyboardInterrupt:
        status = 130
    sys.exit(status)


if __name__ == "__main__":
    main()
