"""The version, in a separate module so that any layer may import it."""

__version__ = "0.2.0.dev0"
