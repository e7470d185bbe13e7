"""Altair charts of results."""
