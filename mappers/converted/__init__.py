"""Parquet files that `foldstat convert` writes, which are read like their original inputs."""
