"""The `zips` suite: totals by committee from a zip and from its Parquet conversion."""

import re
import subprocess
import sys

from harness import FOLDSTAT, CommandError, join_arguments, load_page_cache
from tables import format_size, print_header, print_row

BY_COMMITTEE = [FOLDSTAT, "donor-totals", "--by", "committee"]
ZIP_CASES = dict.fromkeys(["workers", "convert", "gil"])


def measure_gil_share(arguments, profile_path):
    """Return the share of wall time in which some thread of script `arguments` holds the GIL.

    The profiler samples all threads at a fixed rate, and in `gil` mode records only the stack of
    the thread that holds the GIL. So the share is the count of recorded stacks over the count of
    samples, start-up included. `--blocking` suspends the process for each sample; without it, a
    sample fails if a stack changes, which happens only while the GIL is held and biases the share
    downwards. A script that sleeps for 1 s and then loops for 1 s gives about 0.5.
    """
    command = [sys.executable, "-m", "profiling.sampling", "run", "--mode", "gil", "-a"]
    command += ["--blocking", "-r", "200", "--collapsed", "-o", profile_path, *arguments]
    process = subprocess.run(command, capture_output=True, text=True, cwd=profile_path.parent)
    match = re.search(r"Captured ([\d,]+) samples", process.stdout)
    if process.returncode or not match:
        raise CommandError(f"{join_arguments(*command)}\n{process.stdout}{process.stderr}")
    stack_count = sum(int(line.split()[-1]) for line in profile_path.read_text().splitlines())
    return stack_count / int(match[1].replace(",", ""))


def print_gil_shares(harness, zip_path):
    print_header("By committee, from", "Share of wall time with the GIL held")
    output_path = harness.temporary_directory / "profiled.csv"
    for label, path in {
        "the zip": zip_path,
        "the plain file": harness.prepare_input("gifts.txt"),
    }.items():
        output_path.unlink(missing_ok=True)
        load_page_cache([path])
        arguments = [*BY_COMMITTEE, path, "-o", output_path]
        share = measure_gil_share(arguments, harness.temporary_directory / "stacks.txt")
        if not output_path.exists():
            raise CommandError(f"no output under the profiler: {join_arguments(*arguments)}")
        print_row(label, f"{share:.0%}")


def run_zips(harness):
    selected = harness.select_cases(ZIP_CASES)
    zip_path = harness.prepare_input("zipped_gifts.zip")
    parquet_path = harness.get_output_path("convert", "gifts.parquet")
    steps = {}  # By label: the description, the input and the arguments.
    if "workers" in selected:
        for count in (1, 2):
            description = f"by committee from the zip, `--workers {count}`"
            steps[f"workers-{count}"] = description, zip_path, [*BY_COMMITTEE, "--workers", count]
    if "convert" in selected:
        steps["convert"] = "`convert` the zip to Parquet", zip_path, [FOLDSTAT, "convert"]
        steps["parquet"] = "by committee from the Parquet file", parquet_path, BY_COMMITTEE
    output_paths = {label: harness.get_output_path(label) for label in steps} | {
        "convert": parquet_path
    }
    commands = {
        label: join_arguments(*arguments, path, "-o", output_paths[label])
        for label, (_, path, arguments) in steps.items()
    }
    if commands:
        # `convert` writes the Parquet file just before it is read, so it is in the page cache.
        measurements = harness.measure_commands(commands, [zip_path])
        reference, *labels = (label for label in steps if label != "convert")
        for label in labels:
            harness.compare_results(label, reference, "committee")
        print_header("Task", "Input", "foldstat")
        for label, (description, path, _) in steps.items():
            print_row(description, format_size(path), measurements[label])
    if "gil" in selected:
        print_gil_shares(harness, zip_path)
