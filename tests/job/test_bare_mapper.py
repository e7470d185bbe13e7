"""`--mapper` on the lines and the environment that Hadoop Streaming would give it."""

import gzip
import itertools
import zipfile

import pytest
from helpers import SAMPLES, get_json_result, run_command

SERVICES = SAMPLES / "medicare" / "services_2023.csv"


@pytest.fixture
def run_mapper(monkeypatch):
    """A function that runs `--mapper` on `data`, as the bytes of `path` from offset `start`."""

    def run_with_hadoop_environment(command, path, start, data):
        properties = {"file": f"file:{path}", "start": start, "length": len(data)}
        with monkeypatch.context() as patch:
            for name, value in properties.items():
                patch.setenv(f"mapreduce_map_input_{name}", str(value))
            return run_command(command, "--mapper", stdin=data)

    return run_with_hadoop_environment


def test_every_split_uses_file_header(run_mapper):
    data = SERVICES.read_bytes()
    boundaries = [0, data.index(b"\n", 9000) + 1, data.index(b"\n", 50000) + 1, len(data)]
    command = "medicare-percentiles"
    mapper_output = "".join(
        run_mapper(command, SERVICES, start, data[start:end]).out
        for start, end in itertools.pairwise(boundaries)
    )
    actual = get_json_result(command, "--reducer", stdin=mapper_output.encode())
    assert actual == get_json_result(command, SERVICES)


def test_gzip_input_is_read_as_decompressed_lines(run_mapper, tmp_path):
    (path := tmp_path / f"{SERVICES.name}.gz").write_bytes(gzip.compress(SERVICES.read_bytes()))
    mapper_output = run_mapper("medicare-percentiles", path, 0, SERVICES.read_bytes()).out.encode()
    actual = get_json_result("medicare-percentiles --reducer", stdin=mapper_output)
    assert actual == get_json_result("medicare-percentiles", SERVICES)


@pytest.mark.parametrize("name", ["a.zip", "gzip-by-another-name"])
def test_archive_that_hadoop_does_not_decompress_is_rejected(run_mapper, tmp_path, name):
    (path := tmp_path / name).write_bytes(gzip.compress(SERVICES.read_bytes()))
    if name == "a.zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.write(SERVICES, "a.csv")
    outcome = run_mapper("medicare-percentiles", path, 0, b"raw bytes\n")
    assert outcome.status == 65 and "-r hadoop" in outcome.err


@pytest.mark.parametrize("suffix", [b'3,"cut here\n', b"note,x\nb,4\n"])
def test_boundary_inside_quotes_or_second_header_is_rejected(run_mapper, tmp_path, suffix):
    head = b"x,note\n" + b"1,a\n" * 300_000
    (path := tmp_path / "a.csv").write_bytes(head + suffix + b'and on"\n')
    outcome = run_mapper(
        "percentiles --of x --max-rejects 9", path, len(head) - 8, head[-8:] + suffix
    )
    assert outcome.status == 65 and "-r hadoop" in outcome.err
