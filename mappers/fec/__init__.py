"""The FEC's bulk files."""

lazy from foldstat.mappers.fec.contributions import Gifts

__all__ = ["Gifts"]
