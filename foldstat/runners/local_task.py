"""The task script of `-r local`: `StreamingTaskJob` with the command's process settings."""

from foldstat.core.process import configure_process
lazy from foldstat.runners.streaming import StreamingTaskJob

if __name__ == "__main__":
    configure_process([])
    StreamingTaskJob.run()
