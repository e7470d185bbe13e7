"""A local node for moto's EMR. It runs the uploaded bootstrap script, then each step's commands."""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
import traceback
from pathlib import Path
from unittest import mock

from cluster.support import compute_hadoop_partition

from foldstat.runners.emr.cluster import NODE_SCRATCH_PATH, NODE_VENV_PATH

# It skips the slow compilation of a source archive that it has installed already.
SUDO_STUB = """
for archive; do :; done
case $archive in
*.zip) cmp -s "$archive" "$NODE/built.zip" || { "$@" && cp "$archive" "$NODE/built.zip"; } ;;
*) exec "$@" ;;
esac"""
# Stubs of the node's commands. No test may call the real `sudo` or `shutdown`.
STUB_COMMANDS = {
    "sudo": SUDO_STUB,
    "shutdown": 'echo "$@" > "$NODE/shutdown"',
    "python3": "exit 1",  # The system Python, which would download another interpreter.
    "python{}.{}".format(*sys.version_info): f'exec {shlex.quote(sys._base_executable)} "$@"',
    "aws": 'exec cp "$NODE/fetched/${3##*/}" "$4"',
}


class LocalEmrNode:
    def __init__(self, home, s3):
        from moto.emr import models

        self.home = home
        self.s3 = s3
        self.clusters = models.emr_backends["123456789012"]["us-east-1"].clusters
        # An optional function from a step's mapper outputs to its reducer input.
        self.transform_mapper_outputs = None
        self.is_paused = False
        self._installed_digest = None
        self._bootstrapped_cluster_ids = set()
        self._stop_event = threading.Event()
        for directory in ("bin", "fetched"):
            (home / directory).mkdir()
        for name, text in STUB_COMMANDS.items():
            (home / "bin" / name).write_text(f"#!/bin/sh\n{text}\n")
            (home / "bin" / name).chmod(0o755)
        excluded_prefixes = ("PYTHON", "VIRTUAL_ENV", "MRJOB")
        self.env = {
            key: value for key, value in os.environ.items() if not key.startswith(excluded_prefixes)
        }
        self.env |= {"PATH": f"{home}/bin:/usr/bin:/bin", "NODE": str(home)}
        self.env["PIP_COMPILE"] = "0"  # Tasks import few of the modules, and compile those.
        # On a noexec mount, the shell would fall back to the real command.
        for name in STUB_COMMANDS:
            assert shutil.which(name, path=self.env["PATH"]) == str(home / "bin" / name)
        add_steps = models.Cluster.add_steps

        # moto would reactivate a terminated cluster.
        def add_steps_unless_terminated(cluster, steps):
            if getattr(cluster, "state", None) == "TERMINATED":
                raise models.ValidationException("the cluster has terminated")
            return add_steps(cluster, steps)

        self._patch = mock.patch.object(models.Cluster, "add_steps", add_steps_unless_terminated)
        self._thread = threading.Thread(target=self._poll_steps)

    def __enter__(self):
        self._patch.start()
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop_event.set()
        self._thread.join()
        self._patch.stop()

    def _poll_steps(self):
        while not self._stop_event.wait(0.05):
            for cluster in list(self.clusters.values()):
                for step in list(getattr(cluster, "steps", [])):
                    is_runnable = (
                        step.state in ("PENDING", "RUNNING") and cluster.state != "TERMINATED"
                    )
                    if is_runnable and not self.is_paused:
                        self._execute_step(cluster, step)

    def _execute_step(self, cluster, step):
        try:
            if cluster.id not in self._bootstrapped_cluster_ids:
                self._bootstrap_cluster(cluster)
                self._bootstrapped_cluster_ids.add(cluster.id)
            if step.args[0] == "env":
                self._run_command_step(step.args)
            else:
                self._run_streaming_step(step.args)
        except Exception:
            traceback.print_exc(file=sys.__stderr__)
            if step.action_on_failure == "TERMINATE_CLUSTER":
                cluster.terminate()
            step.state = "FAILED"
        else:
            cluster.state = "WAITING" if cluster.state != "TERMINATED" else cluster.state
            step.state = "COMPLETED"

    def _bootstrap_cluster(self, cluster):
        (action,) = [
            candidate for candidate in cluster.bootstrap_actions if candidate.name == "master"
        ]
        script = self._get_object(action.script_bootstrap_action["Path"]).decode()
        digest = hashlib.sha256()
        for uri in re.findall(r"aws s3 cp (\S+)", script):
            digest.update(data := self._get_object(uri))
            (self.home / "fetched" / uri.rpartition("/")[2]).write_bytes(data)
        digest.update(re.sub(r"s3://\S+", "", script).encode())
        # Skip the slow installation if the files are unchanged.
        if digest.digest() != self._installed_digest:
            with tempfile.TemporaryDirectory(dir=self.home) as directory:
                self._run_command(["sh", "-c", self._relocate_venv(script)], directory)
            self._installed_digest = digest.digest()

    def _run_command_step(self, args):
        with tempfile.TemporaryDirectory(dir=self.home) as directory:
            command = [
                self._relocate_venv(arg.replace(f"={NODE_SCRATCH_PATH}", f"={directory}"))
                for arg in args
            ]
            self._run_command(command, directory)

    def _run_streaming_step(self, args):
        assert args[0] == "hadoop-streaming"
        assert sum(map(len, args)) < 10_240 and all(args) and "}}" not in "".join(args)
        pairs = list(zip(args[1::2], args[2::2], strict=True))
        options = dict(pairs)
        env = dict(value.split("=", 1) for flag, value in pairs if flag == "-cmdenv")
        jobconf = dict(value.split("=", 1) for flag, value in pairs if flag == "-D")
        assert not self._list_objects(options["-output"])
        with tempfile.TemporaryDirectory(dir=self.home) as directory:
            for uri, name in (file_spec.split("#") for file_spec in options["-files"].split(",")):
                Path(directory, name).write_bytes(self._get_object(uri))

            def run_task(command_flag, data):
                return self._run_command(
                    shlex.split(self._relocate_venv(options[command_flag])), directory, data, env
                )

            outputs = [
                run_task("-mapper", self._get_object(uri))
                for uri in self._list_objects(options["-input"])
            ]
            lines = sorted(
                b"".join((self.transform_mapper_outputs or list)(outputs)).splitlines(keepends=True)
            )
            reducer_count = int(jobconf["mapreduce.job.reduces"])
            for partition in range(reducer_count):
                partition_lines = [
                    line
                    for line in lines
                    if compute_hadoop_partition(line.partition(b"\t")[0], reducer_count)
                    == partition
                ]
                data = run_task("-reducer", b"".join(partition_lines)) if partition_lines else b""
                self._put_object(f"{options['-output']}part-{partition:05}", data)
        self._put_object(f"{options['-output']}_SUCCESS", b"")

    def _relocate_venv(self, text):
        return text.replace(NODE_VENV_PATH, str(self.home / "venv"))

    def _run_command(self, command, directory, data=b"", env=None):
        env = self.env | (env or {})
        completed = subprocess.run(command, cwd=directory, input=data, env=env, capture_output=True)
        assert completed.returncode == 0, completed.stderr.decode()[-3000:]
        return completed.stdout

    def _list_objects(self, uri):
        bucket, key = uri.split("/", 3)[2:]
        response = self.s3.list_objects_v2(Bucket=bucket, Prefix=key.removesuffix("/") + "/")
        return [f"s3://{bucket}/{entry['Key']}" for entry in response.get("Contents", [])]

    def _get_object(self, uri):
        bucket, key = uri.split("/", 3)[2:]
        return self.s3.get_object(Bucket=bucket, Key=key)["Body"].read()

    def _put_object(self, uri, data):
        bucket, key = uri.split("/", 3)[2:]
        self.s3.put_object(Bucket=bucket, Key=key, Body=data)
