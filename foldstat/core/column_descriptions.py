"""How a column is shown to people: its title, its unit, and the labels of its levels."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Literal, NamedTuple

# "share" is a fraction that is shown in percent, and "points" is a difference of two such.
# A "count" is shown as a whole number. A "year" or an "identifier" is shown as it is written.
# "number" is a column of text that holds numbers as they are written in the input.
type Unit = Literal[
    "", "dollars", "share", "points", "count", "p_value", "year", "identifier", "number"
]


class ColumnDescription(NamedTuple):
    """Attributes:
    title: The column's heading.
    labels: The label of each level, by the level's text, in natural order.
    is_ordered: Whether a chart must keep the levels in order, as with time or income bands.
    """

    title: str
    unit: Unit = ""
    labels: Mapping[str, str] = MappingProxyType({})
    is_ordered: bool = False


def format_title(name: str) -> str:
    """Return the default title of one of foldstat's own names.

    >>> format_title("committee_name")
    'Committee name'
    """
    return name[:1].upper() + name[1:].replace("_", " ")
