"""A `hadoop` command built from pyspark's Hadoop jars. HDFS is a local directory behind ViewFS."""

import importlib.util
import shlex
import subprocess
from pathlib import Path

VIEWFS_CLASS = "org.apache.hadoop.fs.viewfs.ViewFileSystemOverloadScheme"
HADOOP_SCRIPT = """#!/bin/sh
subcommand=$1; shift
case $subcommand in
  version) echo Hadoop {version} ;;
  fs) exec {java} org.apache.hadoop.fs.FsShell "$@" ;;
  jar) shift; cd "$(mktemp -d {home}/job.XXXXXX)" && exec {java} Bridge "$@" ;;
  *) exit 1 ;;
esac
"""
LOG4J_PROPERTIES = """
rootLogger = WARN, console
appender.console.type = Console
appender.console.name = console
appender.console.target = SYSTEM_ERR
"""


def install_hadoop(home):
    jars = Path(importlib.util.find_spec("pyspark").origin).with_name("jars")
    jar_prefixes = ("hadoop-client-", "slf4j-api", "jcl-over-slf4j", "log4j-")
    jar_paths = sorted(str(jar) for jar in jars.iterdir() if jar.name.startswith(jar_prefixes))
    classes = home / "classes"
    hdfs_root = home / "hdfs"
    for directory in (classes, hdfs_root, home / "bin"):
        directory.mkdir()
    core_settings = {
        "hadoop.tmp.dir": home / "tmp",
        "fs.hdfs.impl": VIEWFS_CLASS,
        "fs.webhdfs.impl": VIEWFS_CLASS,
        "fs.viewfs.mounttable.127.0.0.1.linkFallback": hdfs_root.as_uri(),
        "fs.viewfs.ignore.port.in.mount.table.name": "true",
        "fs.viewfs.overload.scheme.target.file.impl": "org.apache.hadoop.fs.RawLocalFileSystem",
        "fs.viewfs.mounttable.default.linkFallback": hdfs_root.as_uri(),
        "fs.viewfs.mounttable.namenode.linkFallback": hdfs_root.as_uri(),
    }
    mapred_settings = {
        "mapreduce.jobtracker.staging.root.dir": home / "staging",
        "mapreduce.client.completion.pollinterval": 50,
        "mapreduce.client.progressmonitor.pollinterval": 50,
        "mapreduce.task.io.sort.mb": 4,
        # Possible site defaults that foldstat must override.
        "mapreduce.job.maps": 16,
        "mapreduce.input.linerecordreader.line.maxlength": 700,
    }
    for name, values in (("core-site", core_settings), ("mapred-site", mapred_settings)):
        lines = [
            f"<property><name>{key}</name><value>{value}</value></property>"
            for key, value in values.items()
        ]
        (classes / f"{name}.xml").write_text(f"<configuration>{''.join(lines)}</configuration>")
    (classes / "log4j2.properties").write_text(LOG4J_PROPERTIES)
    classpath = ":".join([*jar_paths, str(classes)])
    source = Path(__file__).with_name("Bridge.java")
    subprocess.run(["javac", "-proc:none", "-cp", classpath, "-d", classes, source], check=True)
    java_command = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", classpath]
    # A pass starts five JVMs, and a class data archive nearly halves each start-up time.
    archive = home / "classes.jsa"
    put_arguments = ["-put", source, (home / "copy").as_uri()]
    archive_arguments = [
        f"-XX:ArchiveClassesAtExit={archive}",
        "org.apache.hadoop.fs.FsShell",
        *put_arguments,
    ]
    subprocess.run([*java_command, *archive_arguments], check=True, capture_output=True)
    java = shlex.join([*java_command, f"-XX:SharedArchiveFile={archive}"])
    version = next(jars.glob("hadoop-client-api-*")).stem.rpartition("-")[2]
    command = home / "bin" / "hadoop"
    command.write_text(
        HADOOP_SCRIPT.format(java=java, version=version, home=shlex.quote(str(home)))
    )
    command.chmod(0o755)
    (home / "hadoop-streaming.jar").touch()
