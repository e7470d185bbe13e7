"""Schedules passes, scans their input and merges their states."""
