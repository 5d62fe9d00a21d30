"""Decides when a row's `escalate_to` takes over: a stuck conversation, or an unusable reply.

A reason is one of a few fixed phrases. It goes into logs and metrics, so it never quotes a body.
"""

from .stuck import why_stuck
from .unusable import why_unusable

__all__ = ["why_stuck", "why_unusable"]
