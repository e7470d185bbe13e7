"""Measures of the quality of predictions."""
