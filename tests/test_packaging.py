"""Tests of the installed package, its imports and its generated job reference."""

import os
import runpy
import shutil
import subprocess
import sys
import sysconfig

import pytest
from helpers import ROOT, SAMPLES, run_command


def run_program(*arguments, **run_options):
    completed = subprocess.run(
        list(map(str, arguments)), capture_output=True, text=True, **run_options
    )
    assert completed.returncode == 0, completed.stderr
    return completed.stdout


def link_programs(directory, *names):
    directory.mkdir()
    for name in names:
        (directory / name).symlink_to(shutil.which(name))
    return directory


def test_the_job_reference_is_current():
    namespace = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))
    actual = namespace["REFERENCE_PATH"].read_text(encoding="utf-8")
    assert actual == namespace["build_reference"](), "run: make docs"


def test_default_run_imports_no_slow_library():
    code = "import sys, foldstat; foldstat.run('donor-totals', sys.argv[1]); print(*sys.modules)"
    imported_modules = set(
        run_program(sys.executable, "-c", code, SAMPLES / "fec/itcont.txt").split()
    )
    assert "polars" in imported_modules
    assert not imported_modules & {
        "altair",
        "boto3",
        "formulaic",
        "httpx",
        "pandas",
        "rich",
        "scipy",
    }


@pytest.mark.slow
def test_the_sdist_installs_without_a_c_compiler_and_runs_outside_the_checkout(tmp_path):
    """`make install` builds the kernels with the system's compiler."""
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    run_program("git", "clone", "--quiet", ROOT, tmp_path / "clone")
    build_args = ["-m", "build", "--sdist", "--outdir", tmp_path / "dist", tmp_path / "clone"]
    run_program(sys.executable, *build_args)
    requirement = next((tmp_path / "dist").glob("*.tar.gz"))
    run_program(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    python = tmp_path / "env" / "bin" / "python"
    environment = {name: value for name, value in os.environ.items() if name != "CC"}
    environment["PATH"] = str(link_programs(tmp_path / "bin", "git", "uname"))
    install_args = ["-m", "pip", "--python", python, "install", "--no-deps", requirement]
    run_program(sys.executable, *install_args, env=environment)
    # Reuse this environment's dependencies. Python does not process the .pth files of a directory
    # added by a .pth file, so the editable checkout stays off sys.path.
    site_packages = next((tmp_path / "env").glob("lib/*/site-packages"))
    (site_packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    assert [path.name for path in site_packages.iterdir() if (path / "__init__.py").exists()] == [
        "foldstat"
    ]
    for job, path in (
        ("donor-totals", "fec/itcont.txt"),
        ("brfss-correlation", "brfss/LLCP2016.ASC.gz"),
    ):
        for runner in ("embedded", "local"):
            stdout = run_program(
                python.with_name("foldstat"), job, SAMPLES / path, "-r", runner, cwd=tmp_path
            )
            assert stdout == run_command(job, SAMPLES / path).out
