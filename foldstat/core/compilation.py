"""Compiles the kernels, which are written in Cython's pure Python mode. `setup.py` runs this file.

It is installed with the package, because the bundle for a cluster's nodes is built by it too.

The C compiler inlines only within one file. So each kernel is first joined with the foldstat
modules that it imports, under build/kernels/, where compiler messages point.

FOLDSTAT_SANITIZE=1 builds with bounds checks, assertions and AddressSanitizer, for fuzzing.
"""

import ast
import importlib.util
import os
import platform
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

KERNELS = [
    "foldstat.core.hash_table",
    "foldstat.core.radix_sort",
    "foldstat.mappers.parsing.scanner",
    "foldstat.reducers.kernels",
]
if sys.platform != "win32":
    KERNELS.append("foldstat.core.mapping_guard")
BUILD_DIRECTORY = Path("build/kernels")
IS_SANITIZED = os.environ.get("FOLDSTAT_SANITIZE") == "1"
SANITIZER_FLAGS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
DIRECTIVES = {
    "boundscheck": IS_SANITIZED,
    "initializedcheck": IS_SANITIZED,
    "wraparound": False,
    "cdivision": True,
    "auto_pickle": False,
}


def find_source(module: str) -> Path:
    """Return the source path of `module`.

    A checkout has mappers/ and reducers/ beside foldstat/; a bundle has them inside it.
    """
    relative = Path(*module.split(".")[1:]).with_suffix(".py")
    return relative if relative.exists() else "foldstat" / relative


def join_sources(module: str, included: set[str]) -> str:
    """Return a module's source, with each foldstat import replaced by that module's source."""
    source = find_source(module).read_text(encoding="utf-8")
    lines = source.splitlines(keepends=True)
    for node in ast.parse(source).body:
        if isinstance(node, ast.ImportFrom) and (name := node.module or "").startswith("foldstat."):
            first, last = node.lineno - 1, node.end_lineno or node.lineno
            lines[first:last] = [""] * (last - first)
            if name not in included:
                included.add(name)
                lines[first] = join_sources(name, included)
    return "".join(lines)


def write_joined_source(module: str) -> str:
    """Write the file to compile, unless it is current, and return its path."""
    path = BUILD_DIRECTORY / f"{module.replace('.', '_')}.py"
    source = f"{join_sources(module, set())}# {DIRECTIVES} {get_compiler_flags()}\n"
    if not path.exists() or path.read_text(encoding="utf-8") != source:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source, encoding="utf-8")
    return str(path)


def get_compiler_flags() -> list[str]:
    # Without contraction into fused multiply-add, results are the same on every platform. The
    # warnings, which -w hides, are about Cython's generated code.
    flags = ["-ffp-contract=off", "-fno-math-errno", "-fno-wrapv", "-w"]
    if platform.machine().lower() in ("x86_64", "amd64"):
        # Polars' default runtime requires these instructions too.
        flags += ["-mavx2", "-mbmi", "-mbmi2", "-mlzcnt", "-mpopcnt"]
    if IS_SANITIZED:
        return [*flags, "-O1", "-g", *SANITIZER_FLAGS]
    return [*flags, "-O3", "-g0", "-fomit-frame-pointer", "-DCYTHON_WITHOUT_ASSERTIONS"]


def select_compiler() -> list[str]:
    """Fall back to another C compiler, or Zig's, if CC is absent. Return packages to install."""
    configured = os.environ.get("CC") or sysconfig.get_config_var("CC") or "cc"
    if shutil.which(shlex.split(configured)[0]):
        return []
    installed = next(filter(shutil.which, ["cc", "gcc", "clang"]), None)
    compiler = installed or shlex.join([sys.executable, "-m", "ziglang", "cc", "-mcpu=baseline"])
    link_flags = "-bundle -undefined dynamic_lookup" if sys.platform == "darwin" else "-shared"
    os.environ.update(CC=compiler, LDSHARED=f"{compiler} {link_flags}")
    return [] if installed or importlib.util.find_spec("ziglang") else ["ziglang"]


class BuildKernels(build_ext):  # type: ignore[misc]
    """Translates the kernels to C only when they are built, not when metadata is read."""

    def run(self) -> None:
        self.parallel = os.process_cpu_count()
        for extension in self.extensions:
            extension.sources = [write_joined_source(extension.name)]
            (translated,) = cythonize(extension, compiler_directives=DIRECTIVES, include_path=["."])
            extension.sources = translated.sources
        super().run()


if __name__ == "__main__":
    extensions = [
        Extension(
            module,
            [str(find_source(module))],
            extra_compile_args=get_compiler_flags(),
            extra_link_args=SANITIZER_FLAGS if IS_SANITIZED else [],
        )
        for module in KERNELS
    ]
    setup(
        setup_requires=select_compiler(),
        ext_modules=extensions,
        cmdclass={"build_ext": BuildKernels},
    )
