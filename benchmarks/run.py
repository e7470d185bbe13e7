"""Time foldstat as whole processes, and print Markdown tables.

queries     against the quicker of a Polars and a DuckDB script, with the results compared
models      against scikit-learn, mlxtend and statsmodels, with the results compared
zips        from a zip with 1 and 2 workers, from its Parquet conversion, and the GIL's share
shapes      one sum by group against Polars, on inputs of different shapes
interfaces  the same sums through every interface, at a third of --scale
jobs        every job through every interface, on its sample and on that sample repeated

inputs      write the inputs of the suites named with it, and time nothing

The default is every suite except jobs.
"""

import argparse
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from cases import MODELS, QUERIES, SHAPES
from harness import CommandError, Harness
from interface_suites import read_job_cases, run_interfaces, run_jobs
from rival_suites import run_models, run_queries, run_shapes
from tables import format_size, print_header, print_row
from zip_suite import ZIP_CASES, run_zips

SUITES = {
    "queries": (run_queries, QUERIES),
    "models": (run_models, MODELS),
    "zips": (run_zips, ZIP_CASES),
    "shapes": (run_shapes, SHAPES),
    "interfaces": (run_interfaces, SHAPES),
    "jobs": (run_jobs, read_job_cases()),
}


def list_input_names(suite_name, cases):
    match suite_name:
        case "queries" | "models":
            return [name for case in cases for name in case.input_names.split()]
        case "shapes" | "interfaces":
            return [shape.input_name for shape in cases]
        case "zips":
            return ["gifts.txt", "zipped_gifts.zip"]
    return []


def write_inputs(harness, names):
    print_header("Input", "Size")
    for name in dict.fromkeys(names):
        print_row(name, format_size(harness.prepare_input(name)))


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("suites", nargs="*", choices=[*SUITES, "inputs"], metavar="SUITE")
    parser.add_argument(
        "--only",
        nargs="+",
        metavar="CASE",
        help="names in cases.py; jobs; or workers, convert, gil",
    )
    parser.add_argument("--scale", type=float, default=1, help="multiplies the inputs' sizes")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--runs", type=int, default=2, help="report the quickest (default: 2)")
    parser.add_argument(
        "--input-directory", type=Path, metavar="DIR", help="keep the inputs (default: delete them)"
    )
    parser.add_argument(
        "--baseline", type=Path, metavar="BIN", help="interfaces: another installation's .venv/bin"
    )
    arguments = parser.parse_args()
    arguments.inputs_only = "inputs" in arguments.suites
    arguments.suites = [name for name in arguments.suites if name != "inputs"] or [
        name for name in SUITES if name != "jobs"
    ]
    case_names = [name for suite in arguments.suites for name in SUITES[suite][1]]
    if unknown_names := [name for name in arguments.only or [] if name not in case_names]:
        parser.error(f"--only {unknown_names[0]}: expected one of {', '.join(case_names)}")
    if arguments.runs < 1 or arguments.scale <= 0:
        parser.error("--runs and --scale must be positive")
    if arguments.inputs_only and not arguments.input_directory:
        parser.error("inputs requires --input-directory")
    if arguments.baseline and not (arguments.baseline / "foldstat").exists():
        parser.error(f"--baseline {arguments.baseline}: contains no foldstat executable")
    return arguments


def run_suites(arguments, temporary_directory):
    harness = Harness(
        input_directory=(arguments.input_directory or temporary_directory).resolve(),
        temporary_directory=temporary_directory,
        scale=arguments.scale,
        seed=arguments.seed,
        run_count=arguments.runs,
        selected_names=arguments.only,
        baseline_directory=arguments.baseline and arguments.baseline.resolve(),
    )
    for name in arguments.suites:
        run_suite, cases = SUITES[name]
        if not (cases := harness.select_cases(cases)):
            continue
        suite_harness = replace(harness, scale=harness.scale / (3 if name == "interfaces" else 1))
        print(f"\n## {name}")
        if arguments.inputs_only:
            write_inputs(suite_harness, list_input_names(name, cases.values()))
        else:
            run_suite(suite_harness)
    if harness.failed_names:
        sys.exit(f"FAILED: {', '.join(harness.failed_names)}")


def main():
    arguments = parse_arguments()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as temporary_directory:
        try:
            run_suites(arguments, Path(temporary_directory))
        except CommandError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
