"""The functions' code and its pinned dependencies as one zip file, built with uv and no Docker."""

import hashlib
import shutil
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import uv

import gpu_backstop

PACKAGE = Path(gpu_backstop.__file__).parent
# botocore describes hundreds of services. The functions make clients for these.
SERVICES = frozenset(
    {
        "arc-zonal-shift",
        "autoscaling",
        "cloudwatch",
        "dynamodb",
        "ec2",
        "eks",
        "events",
        "pricing",
        "s3",
        "secretsmanager",
        "sns",
        "stepfunctions",
        "sts",
    }
)

_UNUSED = (
    "bin",
    ".lock",
    "boto3/examples",
    "botocore/data/*/*/examples-1.json",
    "*.dist-info/RECORD",  # lists the scripts in bin, whose first line names this machine's Python
    "**/__pycache__",
)


class BundlingFailed(RuntimeError):
    pass


@dataclass(frozen=True)
class Target:
    python: str
    platform: str | None = None  # as uv names it; None for this machine's


@dataclass(frozen=True)
class Archive:
    path: Path
    has_bytecode: bool


LAMBDA = Target(python="3.14", platform="aarch64-manylinux_2_28")


def build(folder: Path, target: Target = LAMBDA) -> bool:
    """Fill `folder` with all that Lambda needs. Says whether a Python of the target's version compiled it."""
    platform = ["--python-platform", target.platform] if target.platform else []
    _run(
        *(uv.find_uv_bin(), "pip", "install", "--quiet", "--python", sys.executable, "--target", folder),
        *("--python-version", target.python, *platform, "--only-binary", ":all:", "--link-mode", "copy"),
        *("--no-deps", "--require-hashes", "--requirements", PACKAGE / "requirements.txt"),
    )
    shutil.copytree(PACKAGE, folder / PACKAGE.name, ignore=shutil.ignore_patterns("__pycache__", "requirements.*"))
    _prune(folder)
    if python := _find_python(target.python):
        # Lambda's disk is read-only, so what is not compiled here is compiled at every cold start.
        # A zip file keeps no exact times, so the bytecode must not be checked against them.
        options = ("-q", "-j", "0", "--invalidation-mode", "unchecked-hash")
        _run(python, "-I", "-m", "compileall", *options, "-s", folder, "-p", "/var/task", folder)
    return python is not None


def pack(folder: Path, path: Path) -> None:
    """The same files give the same bytes, so that an unchanged bundle is not deployed again."""
    with zipfile.ZipFile(path, "w") as archive:
        for file in _files(folder):
            entry = zipfile.ZipInfo(file.relative_to(folder).as_posix())
            entry.create_system, entry.external_attr = 3, 0o100644 << 16  # Unix, and readable by Lambda's user
            archive.writestr(entry, file.read_bytes(), zipfile.ZIP_DEFLATED)


def cached_archive(cache: Path, target: Target = LAMBDA) -> Archive:
    """The zip file for the code as it stands, built unless `cache` already holds it."""
    has_bytecode = _find_python(target.python) is not None
    digest = hashlib.sha256(f"{target} {has_bytecode}".encode() + Path(__file__).read_bytes())
    for file in _files(PACKAGE):
        if "__pycache__" not in file.parts:
            digest.update(file.relative_to(PACKAGE).as_posix().encode() + b"\0" + file.read_bytes())
    path = cache / f"gpu-backstop-{digest.hexdigest()[:16]}.zip"
    if not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix="bundling-", dir=cache) as scratch:
            folder, whole = Path(scratch, "task"), Path(scratch, "task.zip")
            build(folder, target)
            pack(folder, whole)
            whole.replace(path)
    return Archive(path, has_bytecode)


def no_bytecode_advice(verb: str) -> str:
    return (
        f"No Python {LAMBDA.python} here to compile the functions with. They work all the same, but their cold starts "
        f"are slower. To mend that, run `{uv.find_uv_bin()} python install {LAMBDA.python}` and {verb} again."
    )


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def _prune(folder: Path) -> None:
    unused = [path for pattern in _UNUSED for path in folder.glob(pattern)]
    unused += [path for path in folder.glob("boto*/data/*") if path.is_dir() and path.name not in SERVICES]
    for path in unused:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def _find_python(version: str) -> str | None:
    if version == f"{sys.version_info.major}.{sys.version_info.minor}":
        return sys.executable
    try:
        return _run(uv.find_uv_bin(), "python", "find", "--no-project", "--no-python-downloads", f"cpython{version}")
    except BundlingFailed:
        return None


def _run(*command: str | Path) -> str:
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode:
        raise BundlingFailed(f"could not bundle the functions:\n{(result.stderr or result.stdout).strip()}")
    return result.stdout.strip()
