"""The suites that time each way of calling foldstat: `interfaces` and `jobs`."""

import gzip
import json
import os
import shlex
import sys
import tempfile
from pathlib import Path

from cases import SHAPES
from harness import BENCHMARK_DIRECTORY, BIN_DIRECTORY, CommandError, join_arguments
from tables import format_size, print_header, print_row

SAMPLE_DIRECTORY = BENCHMARK_DIRECTORY.parent / "data_samples"
INTERFACES = ["command", "pipe", "Python", "batch", "-r local"]


def parse_options(options):
    """Convert command-line `options` to keyword arguments of `foldstat.run`."""
    keywords = {}
    for argument in options:
        if argument.startswith("-"):
            keywords[name := argument.lstrip("-").replace("-", "_")] = True
        else:
            keywords[name] = argument
    return keywords


def write_batch_file(harness, label, job, options, path):
    options = [
        SAMPLE_DIRECTORY / argument if os.path.isfile(SAMPLE_DIRECTORY / argument) else argument
        for argument in options
    ]
    batch_path = harness.temporary_directory / f"{label}.toml"
    batch_path.write_text(
        f"inputs = [{json.dumps(str(path))}]\n"
        f"output = {json.dumps(str(harness.get_output_path(label, 'batch')))}\n"
        "report = false\n"
        f"[[job]]\nname = 'result'\nrun = {json.dumps(join_arguments(job, *options))}\n"
    )
    return batch_path


def build_command(harness, label, bin_directory, interface, job, options, path):
    foldstat = bin_directory / "foldstat"
    command = [foldstat, job, *options, "-o", harness.get_output_path(label)]
    match interface:
        case "command":
            return join_arguments(*command, path)
        case "pipe":
            glob_suffix = "/*" if path.is_dir() else ""
            return f"cat {join_arguments(path)}{glob_suffix} | {join_arguments(*command)}"
        case "Python":
            call = f"foldstat.run({job!r}, {str(path)!r}, **{parse_options(options)!r})"
            return join_arguments(bin_directory / "python", "-Pc", f"import foldstat; {call}")
        case "batch":
            return join_arguments(
                foldstat, "batch", write_batch_file(harness, label, job, options, path)
            )
        case "-r local":
            return join_arguments(*command, path, "-r", "local")


def measure_interface(harness, interface, shape, path):
    """Return the cell `now` or `now / baseline`, in seconds."""
    installations = {"now": BIN_DIRECTORY, "baseline": harness.baseline_directory}
    commands = {
        label: build_command(
            harness, label, directory, interface, "group-by", shape.get_options(), path
        )
        for label, directory in installations.items()
        if directory
    }
    try:
        measurements = harness.measure_commands(commands, [path])
    except CommandError as error:
        # If the current installation was the one that failed, this raises again.
        current = harness.measure_commands({"now": commands["now"]}, [path])["now"]
        if not harness.baseline_directory:
            raise
        print(error, file=sys.stderr)
        return f"{current.seconds:.2f} / failed"
    return " / ".join(f"{measurement.seconds:.2f}" for measurement in measurements.values())


def run_interfaces(harness):
    title = "Seconds: now / baseline" if harness.baseline_directory else "Seconds"
    print_header(title, "Input", *INTERFACES)
    for shape in harness.select_cases(SHAPES).values():
        path = harness.prepare_input(shape.input_name)
        cells = [measure_interface(harness, interface, shape, path) for interface in INTERFACES]
        print_row(shape.label, format_size(path), *cells)


def repeat_sample(path, megabytes, output_directory):
    """Repeat the rows of `path` under one header. The files of a directory share `megabytes`."""
    output_path = output_directory / path.name.removesuffix(".gz")
    if path.is_dir():
        output_path.mkdir()
        for file_path in (file_paths := list(path.iterdir())):
            repeat_sample(file_path, megabytes / len(file_paths), output_path)
        return output_path
    data = path.read_bytes()
    data = gzip.decompress(data) if path.suffix == ".gz" else data
    header = data[: data.index(b"\n") + 1] if path.suffix == ".csv" else b""
    with output_path.open("wb") as file:
        file.write(header)
        for _ in range(int(megabytes * 1e6 / len(data)) + 1):
            file.write(data[len(header) :])
    return output_path


def read_job_cases():
    """Return the sample path and options of each job's first case with a text input, by job."""
    cases = {}
    for case_path in sorted((BENCHMARK_DIRECTORY.parent / "tests" / "cases").glob("*.txt")):
        for line in case_path.read_text().splitlines():
            job, *arguments = shlex.split(line, comments=True) or [None]
            names = [
                argument
                for index, argument in enumerate(arguments)
                if os.path.exists(SAMPLE_DIRECTORY / argument) and arguments[index - 1] != "--model"
            ]
            if names and not names[0].endswith(".parquet"):
                options = [argument for argument in arguments if argument != names[0]]
                cases.setdefault(job, (SAMPLE_DIRECTORY / names[0], options))
    return dict(sorted(cases.items()))


def measure_job(harness, interface, job, options, path):
    command = build_command(harness, "now", BIN_DIRECTORY, interface, job, options, path)
    return harness.measure_commands({"now": command}, [path], SAMPLE_DIRECTORY)["now"].seconds


def run_jobs(harness):
    megabytes = 100 * harness.scale
    print_header(f"Seconds: sample, {megabytes:g} MB", *INTERFACES)
    for job, (sample_path, options) in harness.select_cases(read_job_cases()).items():
        with tempfile.TemporaryDirectory(dir=harness.temporary_directory) as directory:
            paths = sample_path, repeat_sample(sample_path, megabytes, Path(directory))
            cells = [
                ", ".join(f"{measure_job(harness, name, job, options, path):.1f}" for path in paths)
                for name in INTERFACES
            ]
        print_row(job, *cells)
