"""Options that several sources declare."""

import argparse
import codecs
import csv


def _parse_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"there is no encoding {name!r}") from None
    return codecs.lookup(name).name


def _parse_markers(text: str) -> list[str]:
    markers = [marker.strip() for marker in next(csv.reader([text.replace("\n", " ")]), [])]
    if not any(markers):
        raise argparse.ArgumentTypeError("give values separated by commas")
    return list(filter(None, markers))


ENCODING_OPTION = {
    "--encoding": {"type": _parse_encoding, "metavar": "NAME", "help": "if not UTF-8"}
}
NA_VALUES_OPTION = {
    "--na-values": {
        "type": _parse_markers,
        "action": "extend",
        "metavar": "A,B",
        "help": "further values that mean missing, such as Suppressed,-999",
    }
}
