"""gpu-backstop for the AWS CDK: `GpuBackstop` for a stack of yours, `GpuBackstopStack` for one of its own."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpu_backstop_cdk.backstop import GpuBackstop, GpuBackstopStack

__all__ = ["GpuBackstop", "GpuBackstopStack"]


def __getattr__(name: str) -> object:
    # Importing the CDK starts Node and takes seconds. A cached drill and a refusal of bad settings do without it.
    if name in __all__:
        return getattr(import_module("gpu_backstop_cdk.backstop"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
