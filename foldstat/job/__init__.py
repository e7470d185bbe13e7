"""The Job class, its options and its launch modes."""

lazy from foldstat.job.base import Job

__all__ = ["Job"]
