"""The suites that time foldstat against rival scripts: `queries`, `models` and `shapes`."""

import shlex
import sys

from cases import MODELS, QUERIES, SHAPES, Case
from harness import FOLDSTAT, CommandError, format_script_command, join_arguments
from tables import format_size, print_header, print_row


def measure_case(harness, name, case):
    """Time foldstat and each rival, compare their results, and return the table cells."""
    paths = [harness.prepare_input(input_name) for input_name in case.input_names.split()]
    output_path = harness.get_output_path("foldstat")
    sources = ["-"] if case.is_piped else paths
    commands = {
        "foldstat": join_arguments(
            FOLDSTAT, *shlex.split(case.arguments), *sources, "-o", output_path
        )
    }
    sources = ["/dev/stdin"] if case.is_piped else paths
    for rival in case.rivals:
        output_path = harness.get_output_path(rival)
        commands[rival] = format_script_command("rivals.py", rival, name, output_path, *sources)
    if case.is_piped:
        producer = join_arguments("cat", *paths)
        commands = {label: f"{producer} | {command}" for label, command in commands.items()}
    measurements = harness.measure_commands(commands, paths)
    for rival in case.rivals:
        harness.compare_results("foldstat", rival, case.keys, case.tolerance)
    rival = min(case.rivals, key=measurements.get)
    ratio = measurements[rival].seconds / measurements["foldstat"].seconds
    return (
        format_size(*paths),
        measurements["foldstat"],
        f"{rival} {measurements[rival]}",
        f"{ratio:.2f}",
    )


def print_case(harness, label, name, case):
    """Print the row of `case`. A failure is recorded, so that the remaining cases still run."""
    try:
        print_row(label, *measure_case(harness, name, case))
    except CommandError as error:
        print_row(label, *["FAILED"] * 4)
        print(error, file=sys.stderr)
        harness.failed_names.append(name)


def print_cases(harness, cases):
    print_header("Task", "Input", "foldstat", "Quickest rival", "Times as fast")
    for name, case in harness.select_cases(cases).items():
        print_case(harness, name, name, case)


def run_queries(harness):
    print_cases(harness, QUERIES)


def run_models(harness):
    print_cases(harness, MODELS)


def run_shapes(harness):
    print_header("Shape", "Input", "foldstat", "Rival", "Times as fast")
    for name, shape in harness.select_cases(SHAPES).items():
        arguments = join_arguments("group-by", *shape.get_options())
        case = Case(arguments, shape.input_name, shape.get_result_key(), ("polars",))
        print_case(harness, shape.label, name, case)
