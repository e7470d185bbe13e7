"""Writers of made-up BRFSS records, in each file format. A record is a dict of the CDC's codes."""

import math
import struct

from foldstat.mappers.brfss import catalog


def complete_records(year, records):
    """Return `records` with the variables that every file has."""
    return [
        {"_STATE": 19, "IYEAR": year, "_PSU": year * 10**6 + index, "_STSTR": 191, "_LLCPWT": 100}
        | record
        for index, record in enumerate(records, 1)
    ]


def build_ascii_file(year, records):
    lines = []
    for record in complete_records(year, records):
        line = bytearray(b" " * 2400)
        for name, code in record.items():
            start, width = catalog.get_variable(name).spans[year]
            line[start - 1 : start - 1 + width] = str(code).rjust(width, "0").encode()
        lines.append(bytes(line) + b"\r\n")
    return b"".join(lines)


def write_ascii_file(directory, year, records):
    (path := directory / f"LLCP{year}.ASC").write_bytes(build_ascii_file(year, records))
    return path


def encode_ibm_float(value):
    if value is None:
        return b"." + bytes(7)
    if not value:
        return bytes(8)
    fraction, exponent = math.frexp(abs(value))
    power = -(-exponent // 4)
    digits = int(math.ldexp(fraction, 56 + exponent - 4 * power))
    return bytes([(value < 0) << 7 | power + 64]) + digits.to_bytes(7)


def build_transport_file(records):
    """Return a SAS transport file of version 5. As in the CDC's, IYEAR is text."""

    def build_card(name, digits="0" * 30):
        return f"HEADER RECORD*******{name:8}HEADER RECORD!!!!!!!{digits}  ".encode()

    def fill_cards(data):
        return data + b" " * (-len(data) % 80)

    names = list(dict.fromkeys(name for record in records for name in record))
    time = "01JAN20:00:00:00"
    descriptors = [
        struct.pack(
            ">4h8s48s3h2x8s2hl52x",
            *(1 + (name == "IYEAR"), 0, 8, index + 1, name.ljust(8).encode(), b" " * 48),
            *(0, 0, 0, b" " * 8, 0, 0, 8 * index),
        )
        for index, name in enumerate(names)
    ]
    cells = [
        f"{record[name]:<8}".encode() if name == "IYEAR" else encode_ibm_float(record.get(name))
        for record in records
        for name in names
    ]
    cards = [
        build_card("LIBRARY"),
        f"SAS     SAS     SASLIB  9.4     {'':32}{time}".encode(),
        time.encode(),
        build_card("MEMBER", "000000000000000001600000000140"),
        build_card("DSCRPTR"),
        f"SAS     SURVEY  SASDATA 9.4     {'':32}{time}".encode(),
        time.encode(),
        build_card("NAMESTR", f"{len(names):010}{'0' * 20}"),
        b"".join(descriptors),
        build_card("OBS"),
        b"".join(cells),
    ]
    return b"".join(map(fill_cards, cards))
