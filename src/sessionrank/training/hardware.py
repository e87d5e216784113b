"""Device, precision and thread selection, and allocator configuration."""

import ctypes
import os
import platform
from functools import cache

import torch

from sessionrank.config.network import NetworkSettings
from sessionrank.errors import ConfigError

# glibc's M_MMAP_THRESHOLD, twice, as versions before 2.35 reject more than 32 MB; then M_TRIM_THRESHOLD.
_MALLOC_OPTIONS = [(-3, 32 << 20), (-3, 128 << 20), (-1, 512 << 20)]


@cache
def configure_malloc() -> None:
    """Make glibc retain freed memory. By default, each batch page-faults its tensors in again."""
    is_user_configured = "GLIBC_TUNABLES" in os.environ or any(
        name.startswith("MALLOC_") for name in os.environ
    )
    if platform.libc_ver()[0] == "glibc" and not is_user_configured:
        for option, size in _MALLOC_OPTIONS:
            ctypes.CDLL(None).mallopt(option, size)


def get_training_device(settings: NetworkSettings) -> torch.device:
    device = get_inference_device(settings)
    if settings.device == "cuda" and device.type != "cuda":
        cause = "backend=dgl runs on the CPU only" if settings.is_reference else "torch finds no CUDA device"
        raise ConfigError(f"device=cuda is set, but {cause}. Use device=auto.")
    return device


def get_inference_device(settings: NetworkSettings) -> torch.device:
    """Fall back to the CPU, so that a model trained on a GPU loads on a machine without one."""
    allows_cuda = settings.device != "cpu" and not settings.is_reference
    return torch.device("cuda" if allows_cuda and torch.cuda.is_available() else "cpu")


def get_training_precision(settings: NetworkSettings, device: torch.device) -> torch.dtype:
    """For "auto", return bfloat16 only with hardware support: emulated, it is slower than float32."""
    if settings.is_reference:
        return torch.float32
    if settings.precision != "auto":
        return getattr(torch, settings.precision)
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bfloat16 = any(torch.cpu.get_capabilities().get(flag) for flag in ("avx512_bf16", "amx_bf16"))
    return torch.bfloat16 if has_bfloat16 else torch.float32
