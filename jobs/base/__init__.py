"""Base classes and option groups that the jobs share."""
