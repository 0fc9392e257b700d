"""The real bundle: its size, and how long Lambda's version of Python takes to import the handlers from it."""

import os
import subprocess
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.results import Result, under
from gpu_backstop_cdk import bundle
from gpu_backstop_drill.seal import environment
from testing.kube_apiserver import programs

REPEATS = 7
LAMBDAS_LIMIT_MB = 250
_PYTHON = f"python {bundle.LAMBDA.python}.* *_cp{bundle.LAMBDA.python.replace('.', '')}"  # not the free-threaded build
_IMPORT = """
import sys, time
sys.path.insert(0, sys.argv[1])
began = time.perf_counter()
import gpu_backstop.handlers
print(time.perf_counter() - began)
"""


def measure() -> Iterator[Result]:
    python = programs.fetch((_PYTHON,))
    with TemporaryDirectory() as scratch, environment({"PATH": f"{python}{os.pathsep}{os.environ['PATH']}"}):
        deployed = bundle.cached_archive(Path(scratch))
        # The deployed bundle's native modules are for Lambda's processor, which need not be this machine's.
        native = Path(scratch, "task")
        if not (deployed.has_bytecode and bundle.build(native, replace(bundle.LAMBDA, platform=None))):
            raise RuntimeError("the bundle was not compiled")
        yield under("Bundle, zipped", deployed.path.stat().st_size / 1e6, 25, "{:.1f} MB")
        with zipfile.ZipFile(deployed.path) as packed:
            unzipped = sum(entry.file_size for entry in packed.infolist())
        yield under("Bundle, unzipped", unzipped / 1e6, LAMBDAS_LIMIT_MB, "{:.0f} MB")
        yield under(f"Import, Python {bundle.LAMBDA.python}", _import_seconds(python, native), 2, "{:.2f} s")
        for compiled in [*native.rglob("*.pyc")]:
            compiled.unlink()
        yield under("Import, without bytecode", _import_seconds(python, native), 4, "{:.2f} s")


def _import_seconds(python: Path, folder: Path) -> float:
    command: list[str | Path] = [python / "python", "-I", "-S", "-B", "-c", _IMPORT, folder]
    return median(float(subprocess.check_output(command, env={})) for _ in range(REPEATS))
