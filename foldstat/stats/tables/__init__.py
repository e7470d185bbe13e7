"""Joins, bins, ranks and money columns."""
