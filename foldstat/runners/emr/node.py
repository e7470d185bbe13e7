"""The command of a single node's step: node.py EXCHANGE_URI IDLE_TIMEOUT_SECONDS"""

import sys

from foldstat.core.process import configure_process
lazy from foldstat.runners.emr.pass_server import serve_passes

if __name__ == "__main__":
    configure_process([])
    serve_passes(sys.argv[1], float(sys.argv[2]))
