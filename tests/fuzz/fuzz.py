"""Fuzz the parsers and decoders with mutated bytes: `fuzz.py TARGET SECONDS`.

Any input must give a result or a clear error. It runs for minutes, so it is no part of CI.
"""

import faulthandler
import functools
import gzip
import io
import json
import random
import struct
import sys
import tempfile
import time
import traceback
import zipfile
import zlib
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
from helpers import SAMPLES, assert_json_close, run_command

from foldstat.core import wire
from foldstat.core.errors import FoldstatError
from foldstat.engine.protocol import decode_text

SPECIAL_TOKENS = [
    b'"',
    b'""',
    b"\n",
    b"\r\n",
    b"\r",
    b",",
    b"|",
    b";",
    b"\t",
    b" ",
    b"\0",
    b"\xff",
    b"-",
]
SPECIAL_TOKENS += [b"\xef\xbb\xbf", b"Total", b"NA", b"1e999", b".", b"9" * 30, b'"\n"', b"\x1a"]


def mutate_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 3, 8])):
        offset = rng.randrange(len(data) + 1)
        copy_offset = rng.randrange(len(data) + 1)
        length = rng.choice([0, 1, 1, 3, 40, len(data)]) if rng.random() < 0.8 else 0
        copied = data[copy_offset : copy_offset + 90]
        replacement = rng.choice([rng.choice(SPECIAL_TOKENS), rng.randbytes(1), b"", copied])
        data[offset : offset + length] = replacement
    return bytes(data)


def read_first_lines(path, line_count):
    data = (SAMPLES / path).read_bytes()
    return b"".join(
        (gzip.decompress(data) if path.endswith(".gz") else data).splitlines(True)[:line_count]
    )


def create_block_size_check(command, corpus):
    """Return a check that the outcome of `command` does not depend on `--block-bytes`."""

    def check_block_sizes(rng, directory):
        data = mutate_bytes(rng.choice(corpus), rng)
        path = directory / "input"
        path.write_bytes(data)
        command_line = f"{command} --format json --max-rejects {rng.choice([0, 1000])}"
        expected = run_command(command_line, path)
        block_bytes = rng.randrange(len(data) // 6 + 9, len(data) + 10)
        actual = run_command(f"{command_line} --block-bytes {block_bytes}", path)
        assert expected.status in (0, 2, 65), expected
        assert expected.status == actual.status, (expected, actual)
        if not expected.status:
            assert_json_close(json.loads(actual.out), json.loads(expected.out), 1e-6)

    return check_block_sizes


@functools.cache
def encode_sample_states():
    states = []
    for job in ("donor-totals fec/itcont.txt", "brfss-correlation brfss/LLCP2016.ASC.gz"):
        name, path = job.split()
        line = run_command(f"{name} --mapper", SAMPLES / path).out.splitlines()[0]
        states.append(wire.encode(decode_text(line.partition("\t")[2])))
    return states


def check_wire_format(rng, directory):
    data = rng.choice(encode_sample_states())
    if rng.random() < 0.3:
        data = mutate_bytes(data, rng)
    else:  # Mutate the JSON and recompute the checksum. Arrow and numpy parse the buffers.
        end = 21 + struct.unpack_from("<Q", data, 13)[0]
        tree = mutate_bytes(data[21:end], rng)
        body = tree + data[end:]
        data = data[:9] + struct.pack("<IQ", zlib.crc32(body), len(tree)) + body
    (directory / "input").write_bytes(data)
    try:
        wire.decode(data)
    except FoldstatError:
        return


def check_stored_states(rng, directory):
    command = f"donor-totals '{SAMPLES}/fec/itcont.txt' --state-dir '{directory}/state'"
    expected = run_command(command)
    path = rng.choice([entry for entry in directory.rglob("*") if entry.is_file()])
    path.write_bytes(mutate_bytes(path.read_bytes(), rng))
    assert run_command(command).out == expected.out != ""


def build_targets():
    contributions = read_first_lines("fec/itcont.txt", 12)
    with zipfile.ZipFile(archive := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as writer:
        writer.writestr("itcont.txt", contributions)
    table = b"k,x,note\n" + b'a,1.5,"two\nlines"\nb,"1,200",5" nail\na,,"say ""hi"""\nb,7,\n' * 3
    objects = b'{"k": "a", "x": 1.5}\n{"k": "b", "x": "7", "z": [1]}\n' * 4
    return {
        "fec": create_block_size_check("donor-totals --by donor,day,employer", [contributions]),
        "archives": create_block_size_check(
            "donor-totals", [archive.getvalue(), gzip.compress(contributions)]
        ),
        "tables": create_block_size_check(
            "describe --by k", [table, table.replace(b",", b";"), objects]
        ),
        "medicare": create_block_size_check(
            "medicare-percentiles", [read_first_lines("medicare/services_2023.csv", 6) * 2]
        ),
        "fixed-width": create_block_size_check(
            "brfss-prevalence --of obesity --by state --no-suppress",
            [
                read_first_lines("brfss/LLCP2016.ASC.gz", 5)
                + read_first_lines("brfss/LLCP2017.ASC.gz", 3)
            ],
        ),
        "wire": check_wire_format,
        "stored-states": check_stored_states,
    }


def main(name, seconds):
    check = build_targets()[name]
    deadline = time.monotonic() + float(seconds)
    findings = set()
    input_count = 0
    while time.monotonic() < deadline:
        input_count += 1
        faulthandler.dump_traceback_later(60, exit=True)  # A hang.
        with tempfile.TemporaryDirectory() as directory:
            try:
                check(random.Random(), Path(directory))
            except BaseException as error:
                if isinstance(error, KeyboardInterrupt):
                    raise
                frame = traceback.extract_tb(error.__traceback__)[-1]
                if (finding := (type(error), frame.filename, frame.lineno)) not in findings:
                    findings.add(finding)
                    reproducer = Path(
                        tempfile.gettempdir(), f"foldstat-fuzz-{name}-{len(findings)}"
                    )
                    reproducer.write_bytes(
                        b"".join(map(Path.read_bytes, Path(directory).glob("input")))
                    )
                    print(
                        f"{reproducer}: {frame.filename}:{frame.lineno}: {error!r:.700}", flush=True
                    )
    print(f"{name}: {input_count:,} inputs, {len(findings)} findings")
    return bool(findings)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
