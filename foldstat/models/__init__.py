"""Saved models. Each kind is a subclass of `base.Model` in a module of its own.

Model files store the field names of these classes and of the records inside them.
"""
