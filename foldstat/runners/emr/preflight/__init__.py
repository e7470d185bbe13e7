"""Checks of the prerequisites of an EMR run, made before any cost is incurred."""
