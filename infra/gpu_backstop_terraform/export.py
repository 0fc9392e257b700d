"""The module of one cluster, in a folder. The same settings and release give the same bytes."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from gpu_backstop.settings import Settings
from gpu_backstop_cdk import bundle
from gpu_backstop_config.text import BadInput
from gpu_backstop_terraform.module import translate
from gpu_backstop_terraform.properties import Json, Untranslatable
from gpu_backstop_terraform.rbac import rbac_module
from gpu_backstop_terraform.resources import ZIP
from gpu_backstop_terraform.template import synthesize_for_terraform

RBAC = "rbac"


class ExportFailed(Exception):
    pass


def module_files(settings: Settings) -> dict[str, str]:
    """The text of every file but the zip, by its path in the module."""
    contents = translate(synthesize_for_terraform(settings), settings)
    contents[f"{RBAC}/main.tf.json"] = rbac_module(settings.policy)
    return {path: _text(content, settings.cluster) for path, content in contents.items()}


def export(settings: Settings, folder: Path, warn: Callable[[str], None]) -> None:
    """Nothing is written until all is built."""
    if not shutil.which("node"):
        raise ExportFailed("The export needs Node.js 22 or newer, for the CDK. Applying the module does not.")
    try:
        files = module_files(settings)
        for path in files:
            _check_replaceable(folder / path, settings.cluster)
        with TemporaryDirectory(prefix="gpu-backstop-") as scratch:
            code = bundle.cached_archive(Path(scratch))
            _write(folder, files, code.path)
    except Untranslatable as error:
        raise ExportFailed(f"Nothing was exported, since there is no translation for {error}.") from None
    except bundle.BundlingFailed as error:
        raise ExportFailed(f"Nothing was exported: {error}") from None
    except OSError as error:
        raise ExportFailed(f"{error.filename or folder}: {error.strerror}") from None
    if not code.has_bytecode:
        warn(bundle.no_bytecode_advice("export"))


def _write(folder: Path, files: dict[str, str], code: Path) -> None:
    (folder / RBAC).mkdir(parents=True, exist_ok=True)
    shutil.copyfile(code, folder / ZIP)
    for path, text in files.items():
        (folder / path).write_text(text, encoding="utf-8", newline="\n")


def _text(content: Json, cluster: str) -> str:
    comment = f"{_origin(cluster)}Do not edit: change backstop.yaml, and export again."
    return json.dumps({"//": comment, **content}, indent=2, ensure_ascii=False) + "\n"


def _origin(cluster: str) -> str:
    return f"Exported by gpu-backstop for the cluster {cluster}. "


def _check_replaceable(path: Path, cluster: str) -> None:
    """Over another cluster's module, the next apply would take that cluster's backstop away."""
    if path.exists() and _origin(cluster).encode() not in path.read_bytes():
        raise BadInput(f"{path} exists, and was not exported for the cluster {cluster}. Give each its own --out.")
