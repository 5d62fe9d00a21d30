"""The formats of all that Turnout sends through a pipe or stores on disk."""

from .errors import Code, Json, RequestError, checked, invalid
from .framing import (
    BOM,
    MAX_LINE_BYTES,
    MAX_NESTING,
    Lines,
    as_text,
    decode,
    encode,
    too_long,
    well_formed,
)
from .scorer import LONG_DOC, MIN_LIKENESS, PROTOCOL, Assignment, Job, Question, Report, confidence
from .stored import Manifest

__all__ = [
    "BOM",
    "LONG_DOC",
    "MAX_LINE_BYTES",
    "MAX_NESTING",
    "MIN_LIKENESS",
    "PROTOCOL",
    "Assignment",
    "Code",
    "Job",
    "Json",
    "Lines",
    "Manifest",
    "Question",
    "Report",
    "RequestError",
    "as_text",
    "checked",
    "confidence",
    "decode",
    "encode",
    "invalid",
    "too_long",
    "well_formed",
]
