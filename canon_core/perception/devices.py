"""Selects the torch device and the floating-point type."""

from canon_core.errors import UsageError
from canon_core.extras import require_extra

with require_extra("torch"):
    import torch


def select_device(name: str) -> torch.device:
    """Return the torch device `name`. "auto" selects CUDA, then MPS, then the CPU."""
    if name == "auto":
        return torch.device(
            "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
        )
    try:
        return torch.empty(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UsageError(f"the device {name!r} cannot be used: {str(error).splitlines()[0]}") from None


def select_inference_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 on CPUs with instructions for it, where it is three times as fast, and otherwise float32."""
    return torch.bfloat16 if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else torch.float32
