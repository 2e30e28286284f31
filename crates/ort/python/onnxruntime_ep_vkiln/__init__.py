"""vkiln as an execution provider of ONNX Runtime 1.23 and later."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import onnxruntime

__all__ = ["VENDOR_ID", "bind_output", "get_ep_name", "get_ep_names", "get_library_path"]

# ONNX Runtime knows the provider's memory as the device "gpu", number 0, of this vendor.
VENDOR_ID = 0x564B


def get_library_path() -> str:
    """The shared library, for `onnxruntime.register_execution_provider_library`."""
    folder = Path(__file__).resolve().parent
    for path in folder.glob("provider.*"):
        return str(path)
    raise FileNotFoundError(f"{folder} lacks the provider's library; install the package with pip")


def get_ep_name() -> str:
    """The `ep_name` of the provider's devices."""
    return "VkilnExecutionProvider"


def get_ep_names() -> list[str]:
    """The names of all providers in the library."""
    return [get_ep_name()]


def bind_output(binding: "onnxruntime.IOBinding", name: str) -> None:
    """Leaves an output of any shape on the device. `IOBinding.bind_output` cannot name a vendor."""
    binding._iobinding.bind_output(name, _device())


@cache
def _device() -> object:
    import onnxruntime

    return onnxruntime.OrtDevice.make("gpu", 0, VENDOR_ID)._get_c_device()
