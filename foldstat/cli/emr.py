"""`foldstat emr`: subcommands that prepare and check an AWS account for `-r emr`."""

import argparse
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

lazy import boto3
lazy from mrjob.conf import find_mrjob_conf

from foldstat.core.errors import FoldstatError, UsageError
from foldstat.output.messages import sanitize_message
lazy from foldstat.cli.emr_teardown import list_teardown_commands
lazy from foldstat.runners.emr.bundle import write_bundle
lazy from foldstat.runners.emr.cluster import build_cluster, translate_aws_errors
lazy from foldstat.runners.emr.preflight.checks import run_preflight_checks
lazy from foldstat.runners.profiles import PROFILE_DIRECTORY

_EPILOG = """from an empty account:
  foldstat emr template > foldstat.yaml
  aws cloudformation deploy --stack-name foldstat --template-file foldstat.yaml \\
      --capabilities CAPABILITY_NAMED_IAM
  foldstat emr config
  foldstat emr check indiv24.zip --profile single
  foldstat donor-totals indiv24.zip -r emr --profile single"""
_CONFIG_TEMPLATE = """runners:
  emr:
    region: {region}
    subnet: {Subnet}
    cloud_tmp_dir: s3://{Bucket}/tmp/
    cloud_log_dir: s3://{Bucket}/logs/
"""


class _EmrArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


def main(arguments: Sequence[str]) -> None:
    parser = _EmrArgumentParser(
        "foldstat emr",
        description="Prepare and check an AWS account. None of this starts a cluster.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    subparsers = parser.add_subparsers(
        required=True, metavar="check|template|config|bundle|teardown"
    )

    def add_subcommand(name: str, action: Any) -> argparse.ArgumentParser:
        """Register `action` as the subcommand `name`, with its docstring as the help text."""
        help_text = action.__doc__
        subparser = subparsers.add_parser(
            name, help=help_text, description=help_text, allow_abbrev=False
        )
        subparser.set_defaults(action=action)
        return subparser

    check_parser = add_subcommand("check", check_account)
    check_parser.add_argument("inputs", nargs="*", metavar="INPUT")
    help_text = "an S3 directory that the nodes must be able to write; may be repeated"
    check_parser.add_argument(
        "--output-dir", action="append", default=[], metavar="DIR", help=help_text
    )
    check_parser.add_argument("--profile", metavar="NAME", help="(default: small)")
    help_text = "an mrjob configuration, in place of ~/.mrjob.conf"
    check_parser.add_argument("-c", "--conf-path", action="append", metavar="FILE", help=help_text)
    add_subcommand("template", print_template)
    config_parser = add_subcommand("config", write_config)
    add_subcommand("bundle", export_bundle).add_argument("directory", metavar="DIR")
    teardown_parser = add_subcommand("teardown", print_teardown)
    for stack_parser in (config_parser, teardown_parser):
        stack_parser.add_argument("--stack", default="foldstat", help="(default: foldstat)")
    for region_parser in (check_parser, config_parser, teardown_parser):
        region_parser.add_argument("--region", help="(default: the one in your settings)")
    options = parser.parse_args(arguments)
    options.action(options)


def check_account(options: Any) -> None:
    """Say what is missing: roles, bucket, subnet, quota, and access to inputs and outputs."""
    missing_subjects = []
    with build_cluster(options.profile, options.conf_path, region=options.region) as cluster:
        results = run_preflight_checks(cluster, options.inputs, options.output_dir)
        for status, subject, detail, fix_command in results:
            print(f"{status:<9}{subject:<14}{sanitize_message(detail)}", flush=True)
            if fix_command:
                print(f"{'':<9}{'run':<14}{sanitize_message(fix_command)}", flush=True)
            if status == "missing":
                missing_subjects.append(subject)
    if missing_subjects:
        raise FoldstatError(f"not ready for EMR: {', '.join(dict.fromkeys(missing_subjects))}")


def print_template(options: Any) -> None:
    """Print the CloudFormation template of the bucket, network and roles."""
    sys.stdout.write((PROFILE_DIRECTORY / "stack.yaml").read_text(encoding="utf-8"))


def write_config(options: Any) -> None:
    """Write ~/.mrjob.conf from the template's stack; if you have one, print what to add."""
    with translate_aws_errors(f"read the stack {options.stack}"):
        client = boto3.Session(region_name=options.region).client("cloudformation")
        stack = client.describe_stacks(StackName=options.stack)["Stacks"][0]
    outputs = {output["OutputKey"]: output["OutputValue"] for output in stack.get("Outputs", [])}
    if not outputs.keys() >= {"Bucket", "Subnet"}:
        raise FoldstatError(f"the stack {options.stack} has no bucket and subnet, or not yet")
    text = _CONFIG_TEMPLATE.format(region=client.meta.region_name, **outputs)
    if existing_path := find_mrjob_conf():
        print(f"{existing_path} is left as it is; add these settings to it:", file=sys.stderr)
    else:
        path = Path(os.environ.get("MRJOB_CONF", "~/.mrjob.conf")).expanduser()
        path.write_text(text, encoding="utf-8")
        print(f"wrote {path}:", file=sys.stderr)
    sys.stdout.write(text)


def print_teardown(options: Any) -> None:
    """Print the commands that delete the template's stack. It deletes nothing."""
    with translate_aws_errors(f"read the stack {options.stack}"):
        session = boto3.Session(region_name=options.region)
        lines = list(list_teardown_commands(session, options.stack))
    print(*lines, sep="\n")


def export_bundle(options: Any) -> None:
    """Write this foldstat as a source archive, and its libraries' versions, for your own nodes."""
    requirements, archive = write_bundle(options.directory)
    print(shlex.join(["pip", "install", "--requirement", str(requirements)]))
    print(shlex.join(["pip", "install", "--force-reinstall", "--no-deps", str(archive)]))
