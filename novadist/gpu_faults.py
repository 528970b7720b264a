"""A GPU that this PyTorch cannot use, as an error that names the cause."""

import re
from contextlib import suppress
from pathlib import Path

import torch

from novadist.errors import NovadistError

# The oldest NVIDIA driver that runs each major version of CUDA.
LEAST_DRIVER = {"12": 525, "13": 580}
# PyTorch and CUDA give these faults no types of their own.
_OLD_DRIVER = re.compile(r"driver on your system is too old|driver version is insufficient|Error 80[34]:")
_NO_KERNELS = re.compile(r"no kernel image is available|CUBLAS_STATUS_ARCH_MISMATCH")
_OTHER_BUILD = "install a PyTorch built for an older CUDA (https://pytorch.org)"


def driver_version() -> str:
    with suppress(OSError):
        if found := re.search(r"\d+\.\d+(\.\d+)?", Path("/proc/driver/nvidia/version").read_text()):
            return found[0]
    return "unknown"


def describe_gpu(device: torch.device | None = None) -> str:
    card = torch.cuda.get_device_properties(device)
    return f"{card.name} (sm_{card.major}{card.minor}, {card.total_memory / 2**30:.0f} GiB)"


def known_fault(error: Exception) -> str | None:
    """What to tell the user, if `error` comes from an old driver or from a card that PyTorch has no code for."""
    build = f"PyTorch {torch.__version__}"
    if _OLD_DRIVER.search(str(error)):
        least = LEAST_DRIVER.get(str(torch.version.cuda).partition(".")[0])
        needed = f"version {least} or newer" if least else f"one for CUDA {torch.version.cuda}"
        return (
            f"The NVIDIA driver (version {driver_version()}) does not suit {build}, which needs {needed}. "
            f"Update the driver, or {_OTHER_BUILD}."
        )
    if _NO_KERNELS.search(str(error)):
        return (
            f"{build} has no code for the {describe_gpu()}, only for {', '.join(torch.cuda.get_arch_list())}. "
            f"Use another GPU or, for an old one, {_OTHER_BUILD}."
        )
    return None


def check_gpu(device: torch.device) -> None:
    """Multiply two matrices on `device`, and leave it as the current GPU. Counting GPUs succeeds with any driver."""
    try:
        torch.cuda.set_device(torch.cuda.current_device() if device.index is None else device)
        ones = torch.ones(8, 8, device=device)
        (ones @ ones).sum().item()
    except Exception as error:  # a RuntimeError, an AssertionError from a build for CPUs, or a deferred call's error
        cause = known_fault(error) or f"The GPU does not work: {str(error).strip().splitlines()[0].rstrip('.')}."
        raise NovadistError(f"{cause} cluster.device=cpu trains without a GPU.") from error
