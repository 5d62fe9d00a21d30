"""The routes that the proxy serves."""

from .api import Basis, Endpoint
from .registry import ENDPOINTS

__all__ = ["ENDPOINTS", "Basis", "Endpoint"]
