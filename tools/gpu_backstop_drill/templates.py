"""The synthesized template, kept in the user's cache: starting the CDK takes longer than the rest of a drill."""

import ast
import io
import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import redirect_stderr, suppress
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from itertools import accumulate
from pathlib import Path

import gpu_backstop
import gpu_backstop_cdk
import gpu_backstop_config
from gpu_backstop.settings import Settings
from gpu_backstop_cdk.synthesis import synthesize
from gpu_backstop_drill.site import DrillFailed, Json

KEPT = 200
_IMPORTED = {package.__name__: Path(package.__path__[0]) for package in (gpu_backstop, gpu_backstop_config)}


def cache_folder() -> Path:
    usual = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
    return Path(os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or usual) / "gpu-backstop/templates"


def shaping_sources() -> list[Path]:
    """The state machine, the CDK package, and all of ours that it imports. That leaves out most of the Lambda code."""
    folder = Path(gpu_backstop_cdk.__path__[0])
    found = {path for base in (folder, folder.parents[1]) for path in base.glob("statemachines/*.json")}
    fresh = set(folder.rglob("*.py"))
    while fresh:
        found |= fresh
        fresh = {source for path in fresh for name in _imports(path) for source in _sources(name)} - found
    return sorted(found)


def _imports(path: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def _sources(dotted_name: str) -> list[Path]:
    """The files that run when it is imported, if it is in one of the packages below the CDK's."""
    package, *parts = dotted_name.split(".")
    if package not in _IMPORTED:
        return []
    steps = accumulate(parts, Path.joinpath, initial=_IMPORTED[package])
    return [path for step in steps for path in (step / "__init__.py", step.with_suffix(".py")) if path.is_file()]


@cache
def _fingerprint() -> bytes:
    return sha256(b"\0".join([version("aws-cdk-lib").encode(), *map(Path.read_bytes, shaping_sources())])).digest()


def _path(settings: Settings) -> Path:
    return cache_folder() / f"{sha256(_fingerprint() + settings.model_dump_json().encode()).hexdigest()}.json"


def is_cached(settings: Settings) -> bool:
    return _path(settings).is_file()


def template_for(settings: Settings) -> Json:
    """A copy of the template that is the caller's to change."""
    path = _path(settings)
    with suppress(OSError, ValueError):
        return dict(json.loads(path.read_bytes()))
    if not shutil.which(os.environ.get("JSII_NODE", "node")):
        raise DrillFailed("the drill synthesizes the stack with the CDK, which needs Node.js 20 or later on the PATH")
    try:
        with redirect_stderr(io.StringIO()):  # Node's end-of-life banner
            template = synthesize(settings)
    except ValueError as error:
        raise DrillFailed(f"the stack cannot be synthesized: {error}") from None
    with suppress(OSError):  # without a cache, a drill is only slower
        _keep(path, template)
    return template


def _keep(path: Path, template: Json) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}")
    partial.write_text(json.dumps(template))
    partial.replace(path)
    for old in sorted(path.parent.iterdir(), key=lambda file: file.stat().st_mtime)[:-KEPT]:
        old.unlink()
