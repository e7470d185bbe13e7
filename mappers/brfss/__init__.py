"""The CDC's BRFSS survey files."""

lazy from foldstat.mappers.brfss.source import Brfss

__all__ = ["Brfss"]
