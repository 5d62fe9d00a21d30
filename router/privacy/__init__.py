"""Finding marked text and credentials in a request, and keeping them from hosted targets."""

from .checks import first_rule, private_classes, why_forbidden
from .mask import Mask
from .scanner import Findings, Scanner
from .secrets import Secret

__all__ = [
    "Findings",
    "Mask",
    "Scanner",
    "Secret",
    "first_rule",
    "private_classes",
    "why_forbidden",
]
