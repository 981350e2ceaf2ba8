"""What this machine offers, and why a GPU that is present may be unusable."""

import ctypes
import os
import re
import sys
from contextlib import redirect_stdout
from functools import cache
from importlib import metadata
from io import StringIO
from pathlib import Path

import onnxruntime

from manyviews_score.errors import ManyviewsError

CPU = "cpu"
CUDA_PROVIDER = "CUDAExecutionProvider"
_CUDA_MAJOR, _OLDEST_CAPABILITY = 13, (7, 5)
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # the driver's numbers for these attributes
_LIBRARIES = {"CUDA": ["libcudart.so.13", "libcublas.so.13", "libcurand.so.10"], "cuDNN": ["libcudnn.so.9"]}
if sys.platform == "win32":
    _LIBRARIES = {"CUDA": ["cudart64_13.dll", "cublas64_13.dll"], "cuDNN": ["cudnn64_9.dll"]}
_REINSTALL = "Run: pip uninstall -y onnxruntime onnxruntime-gpu && pip install onnxruntime-gpu"


def _load(library: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(library)
    except OSError:
        return None


@cache
def _driver() -> ctypes.CDLL | None:
    driver = _load("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    return driver if driver is not None and driver.cuInit(0) == 0 else None


def _ask_driver(function: str, *arguments: int) -> int:
    answer = ctypes.c_int(0)
    if (driver := _driver()) is not None:
        getattr(driver, function)(ctypes.byref(answer), *arguments)
    return answer.value


def gpu_count() -> int:
    return _ask_driver("cuDeviceGetCount")


def _capability(index: int) -> tuple[int, ...]:
    device = _ask_driver("cuDeviceGet", index)
    return tuple(
        _ask_driver("cuDeviceGetAttribute", part, device) for part in (_CAPABILITY_MAJOR, _CAPABILITY_MINOR)
    )


def free_gpu_bytes(index: int) -> int:
    runtime = ctypes.CDLL(_LIBRARIES["CUDA"][0])
    free, total = ctypes.c_size_t(0), ctypes.c_size_t(0)
    code = runtime.cudaSetDevice(index) or runtime.cudaMemGetInfo(ctypes.byref(free), ctypes.byref(total))
    if code:
        raise ManyviewsError(
            f"cuda:{index} did not report its free memory (CUDA error {code}). It may be full or in use."
        )
    return free.value


def _nvidia_card_on_bus() -> bool:
    """Whether the PCI bus has a display controller (class 0x03) from NVIDIA (vendor 0x10de)."""
    return any(
        (device / "vendor").read_text().strip() == "0x10de" and (device / "class").read_text()[:4] == "0x03"
        for device in Path("/sys/bus/pci/devices").glob("*")
    )


def gpu_present() -> bool:
    hidden_on_purpose = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not hidden_on_purpose and (gpu_count() > 0 or _nvidia_card_on_bus())


def _installed(distribution: str) -> bool:
    return any(True for _ in metadata.distributions(name=distribution))


@cache
def _preload_libraries() -> None:
    with redirect_stdout(StringIO()):  # it prints its failures, and we report them ourselves
        onnxruntime.preload_dlls()


def double_install() -> list[str]:
    if not (_installed("onnxruntime") and _installed("onnxruntime-gpu")):
        return []
    return [f"onnxruntime and onnxruntime-gpu are both installed and overwrite each other. {_REINSTALL}"]


def cuda_problems() -> list[str]:
    """Each reason why CUDA cannot run here, with its fix. Empty when it can."""
    problems = []
    if CUDA_PROVIDER in onnxruntime.get_available_providers():
        _preload_libraries()
    else:
        problems = double_install() or [f"This onnxruntime has no CUDA provider. {_REINSTALL}"]
    if not gpu_count():
        problems.append(
            "No NVIDIA driver reports a GPU. Install the driver, start the container with `--gpus all`, "
            "or check CUDA_VISIBLE_DEVICES."
        )
    elif _ask_driver("cuDriverGetVersion") < _CUDA_MAJOR * 1000:
        problems.append(f"The NVIDIA driver is too old for CUDA {_CUDA_MAJOR}. Install driver 580 or newer.")
    problems += [
        f"cuda:{index} is too old for CUDA {_CUDA_MAJOR}, which needs compute capability 7.5, as a T4 has. "
        "Hide it with CUDA_VISIBLE_DEVICES."
        for index in range(gpu_count())
        if _capability(index) < _OLDEST_CAPABILITY
    ]
    problems += [
        f"The {name} libraries are missing. In the manyviews checkout, run: pip install '.[cuda]'"
        for name, libraries in _LIBRARIES.items()
        if not all(map(_load, libraries))
    ]
    return problems


def resolve_devices(request: str) -> list[str]:
    """Turn auto, cpu, cuda (every GPU) or cuda:0,cuda:1 into ["cpu"] or a list of GPUs."""
    if not re.fullmatch(r"auto|cpu|cuda|cuda:\d+(,cuda:\d+)*", request):
        raise ManyviewsError(f"Unknown device {request!r}. Use auto, cpu, cuda or a list like cuda:0,cuda:1.")
    if request == CPU or (request == "auto" and not gpu_present()):
        return [CPU]
    if problems := cuda_problems():
        opening = "This machine has a GPU, but CUDA" if request == "auto" else "CUDA"
        raise ManyviewsError(
            "\n- ".join([f"{opening} cannot run:", *problems]) + "\nTo score on the CPU, pass --device cpu."
        )
    present = [f"cuda:{index}" for index in range(gpu_count())]
    chosen = present if request in ("auto", "cuda") else list(dict.fromkeys(request.split(",")))
    if absent := [device for device in chosen if device not in present]:
        raise ManyviewsError(f"There is no {absent[0]}. This machine has {', '.join(present)}.")
    return chosen
