"""Generalised linear models, by maximum likelihood."""
