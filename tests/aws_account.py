"""An AWS account in memory, whose node role has the policies of emr_configs/stack.yaml.

It answers botocore's calls without a connection, and validates each request and response against
botocore's service models.
"""

import fnmatch
import functools
import io
import json
import shlex
from pathlib import Path

import boto3
import botocore.client
import yaml
from botocore import xform_name
from botocore.exceptions import ClientError
from botocore.validate import validate_parameters
from helpers import ROOT

from foldstat.runners.emr import cluster
from foldstat.storage import s3

BUCKET = "news"
NODE_ROLE_ARN = "arn:aws:iam::123456789012:role/foldstat-emr-node"
_TEMPLATE_VALUES = {"Bucket.Arn": f"arn:aws:s3:::{BUCKET}", "AWS::Partition": "aws"}
_TEMPLATE_VALUES |= {"AWS::AccountId": "123456789012", "NodeRole.Arn": NODE_ROLE_ARN}
_MANAGED_POLICY_TAG = {"Key": "for-use-with-amazon-emr-managed-policies", "Value": "true"}


class _TemplateLoader(yaml.CSafeLoader):
    """Loads a CloudFormation template, and substitutes `_TEMPLATE_VALUES`."""


def _construct_function(loader, function_name, node):
    if not isinstance(node, yaml.ScalarNode):
        return []
    text = node.value if function_name == "Sub" else f"${{{node.value}}}"
    for name, value in _TEMPLATE_VALUES.items():
        text = text.replace(f"${{{name}}}", value)
    return text


_TemplateLoader.add_multi_constructor("!", _construct_function)


def load_resources(template_text):
    """Return the properties of each resource of a template."""
    resources = yaml.load(template_text, _TemplateLoader)["Resources"]
    return {name: resource.get("Properties") for name, resource in resources.items()}


STACK_RESOURCES = load_resources((ROOT / "emr_configs/stack.yaml").read_text())


def list_statements(*policies):
    return [entry for policy in policies for entry in policy["PolicyDocument"]["Statement"]]


def evaluate_statements(statements, action, resource):
    """Return IAM's decision on `action` for `resource`. Conditions are ignored."""

    def match_any(value, patterns):
        patterns = [patterns] if isinstance(patterns, str) else patterns
        return any(fnmatch.fnmatchcase(value, entry.replace("[", "[[]")) for entry in patterns)

    effects = {
        statement["Effect"]
        for statement in statements
        if match_any(action, statement["Action"]) and match_any(resource, statement["Resource"])
    }
    return "explicitDeny" if "Deny" in effects else "allowed" if effects else "implicitDeny"


class AwsAccount:
    """A new account with the stack. Each public method is the API operation of that name."""

    def __init__(self, monkeypatch):
        self.quotas = {"L-1216C47A": 5, "L-34B43A08": 5}
        self.node_statements = list_statements(STACK_RESOURCES["DataPolicy"])
        self.missing_context_keys = []
        self.objects = {}  # By "BUCKET/KEY".
        self.running_instances = []
        self.zones = ["us-east-1a", "us-east-1b"]  # Those that offer the instance types.
        self.error_codes = {}  # By operation name.
        self.calls = []  # The actions, as IAM names them.
        monkeypatch.setattr(
            botocore.client.BaseClient,
            "_make_api_call",
            lambda client, *arguments: self._answer_call(client, *arguments),
        )
        # A new session takes 50 ms, and a real bundle 500 ms.
        monkeypatch.setattr(boto3, "Session", lambda **_: _get_shared_session())
        monkeypatch.setattr(cluster, "write_bundle", _write_empty_bundle)
        # The client that the process caches must not be the shared one.
        monkeypatch.setattr(s3, "get_client", lambda: _get_shared_session().client("s3"))

    def apply_command(self, command_line):
        """Apply a printed `aws` command that requests a quota or grants a policy."""
        program, _, operation, *arguments = shlex.split(command_line)
        options = dict(zip(arguments[::2], arguments[1::2], strict=True))
        assert program == "aws"
        if operation == "put-role-policy":
            assert options["--role-name"] == "foldstat-emr-node"
            self.node_statements += json.loads(options["--policy-document"])["Statement"]
        else:
            assert (operation, options["--region"]) == (
                "request-service-quota-increase",
                "us-east-1",
            )
            self.quotas[options["--quota-code"]] = int(options["--desired-value"])

    def _answer_call(self, client, operation_name, parameters):
        service_model = client.meta.service_model
        operation = service_model.operation_model(operation_name)
        validate_parameters(parameters, operation.input_shape)
        self.calls.append(f"{service_model.signing_name}:{operation_name}")
        if code := self.error_codes.get(operation_name):
            raise _build_error(code, 403, operation_name)
        response = getattr(self, xform_name(operation_name))(**parameters)
        if service_model.service_name not in ("s3", "iam"):  # IAM requires many unused members.
            validate_parameters(response, operation.output_shape)
        return response

    def get_caller_identity(self):
        return {"Arn": "arn:aws:iam::123456789012:user/reporter"}

    def get_role(self, RoleName):
        return {"Role": {"Arn": f"arn:aws:iam::123456789012:role/{RoleName}"}}

    def get_instance_profile(self, InstanceProfileName):
        return {"InstanceProfile": {"Roles": [{"Arn": NODE_ROLE_ARN}]}}

    def simulate_principal_policy(self, PolicySourceArn, ActionNames, ResourceArns, **_):
        assert PolicySourceArn == NODE_ROLE_ARN
        results = [
            {
                "EvalActionName": action,
                "EvalResourceName": arn,
                "EvalDecision": evaluate_statements(self.node_statements, action, arn),
                "MissingContextValues": self.missing_context_keys,
            }
            for action in ActionNames
            for arn in ResourceArns
        ]
        return {"EvaluationResults": results}

    def get_service_quota(self, ServiceCode, QuotaCode):
        assert ServiceCode == "ec2"
        return {"Quota": {"Value": float(self.quotas[QuotaCode])}}

    def describe_instance_types(self, InstanceTypes):
        sizes = {
            name: int(name.split(".")[1].removesuffix("xlarge") or 1) for name in InstanceTypes
        }
        return {
            "InstanceTypes": [
                {"InstanceType": name, "VCpuInfo": {"DefaultVCpus": 4 * size}}
                for name, size in sizes.items()
            ]
        }

    def describe_instances(self, Filters):
        return {"Reservations": [{"Instances": self.running_instances}]}

    def describe_instance_type_offerings(self, LocationType, Filters):
        offerings = [
            {"InstanceType": name, "Location": zone}
            for name in Filters[0]["Values"]
            for zone in self.zones
        ]
        return {"InstanceTypeOfferings": offerings}

    def describe_subnets(self, SubnetIds):
        tags = [_MANAGED_POLICY_TAG, {"Key": "aws:cloudformation:stack-name", "Value": "foldstat"}]
        subnet = {"VpcId": "vpc-1", "AvailabilityZone": "us-east-1a", "Tags": tags}
        return {"Subnets": [subnet | {"SubnetId": subnet_id} for subnet_id in SubnetIds]}

    def list_clusters(self, ClusterStates):
        return {"Clusters": []}

    def put_object(self, Bucket, Key, Body, **_):
        self.objects[f"{Bucket}/{Key}"] = Body if isinstance(Body, bytes) else Body.read()
        return {"ETag": '"1"'}

    def head_object(self, Bucket, Key):
        if f"{Bucket}/{Key}" not in self.objects:
            raise _build_error("404", 404, "HeadObject")
        return {"ETag": '"1"', "ContentLength": len(self.objects[f"{Bucket}/{Key}"])}

    def get_object(self, Bucket, Key, Range, IfMatch):
        start, end = map(int, Range.removeprefix("bytes=").split("-"))
        return {"ETag": '"1"', "Body": io.BytesIO(self.objects[f"{Bucket}/{Key}"][start : end + 1])}

    def list_objects_v2(self, Bucket, Prefix):
        entries = [
            {"Key": path.partition("/")[2], "Size": len(data), "ETag": '"1"'}
            for path, data in sorted(self.objects.items())
            if path.startswith(f"{Bucket}/{Prefix}")
        ]
        return {"Contents": entries}

    def delete_object(self, Bucket, Key):
        self.objects.pop(f"{Bucket}/{Key}", None)
        return {}

    def delete_objects(self, Bucket, Delete):
        for entry in Delete["Objects"]:
            self.delete_object(Bucket, entry["Key"])
        return {}


def configure_account(monkeypatch, directory, **settings):
    """Return a new account, and write the mrjob.conf of its stack, plus `settings`."""
    settings |= {"region": "us-east-1", "subnet": "subnet-1"}
    settings |= {"cloud_tmp_dir": f"s3://{BUCKET}/tmp/", "cloud_log_dir": f"s3://{BUCKET}/logs/"}
    (directory / "mrjob.conf").write_text(json.dumps({"runners": {"emr": settings}}))
    monkeypatch.setenv("MRJOB_CONF", str(directory / "mrjob.conf"))
    return AwsAccount(monkeypatch)


def list_aws_commands(text):
    """Return the `aws` command lines that `emr check` or an error message prints."""
    lines = [line.strip().removeprefix("run").strip() for line in text.splitlines()]
    return [line for line in lines if line.startswith("aws ")]


@functools.cache
def _get_shared_session():
    """Return a session that has one client for each service."""
    session = boto3.session.Session(region_name="us-east-1")
    get_client = functools.cache(session.client)
    session.client = lambda service, **_: get_client(service)
    return session


def _write_empty_bundle(directory, include_charts):
    paths = [Path(directory, name) for name in ("requirements.txt", "foldstat.zip")]
    Path(directory).mkdir()
    for path in paths:
        path.touch()
    return paths


def _build_error(code, http_status, operation_name):
    response = {"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": http_status}}
    return ClientError(response, operation_name)
