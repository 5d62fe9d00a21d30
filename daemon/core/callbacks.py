"""To be deleted with the proxy that imports it."""

from .offload import LARGE_BYTES
from .offload import offload as aside

__all__ = ["LARGE_BYTES", "aside"]
