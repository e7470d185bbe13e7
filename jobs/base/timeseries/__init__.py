"""Base classes and options of the time-series jobs."""
