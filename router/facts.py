"""What is learnt by going through every byte of a body. The facts of its parts add up."""

import msgspec

from .apis import Api, signatures
from .conversation.affinity_keys import item_references
from .conversation.needs import ContentCounts, read_content
from .privacy import Findings, Scanner
from .wire import Json

MOST_KEPT = 256


class Facts(msgspec.Struct, frozen=True):
    findings: Findings = Findings()
    content: ContentCounts = ContentCounts()
    signatures: tuple[str, ...] = ()
    """Of signed or encrypted reasoning."""
    references: tuple[str, ...] = ()
    """The ids of stored items that the body names in place of their content."""

    def __add__(self, later: "Facts") -> "Facts":
        return Facts(
            self.findings | later.findings,
            self.content + later.content,
            self.signatures + later.signatures,
            (self.references + later.references)[-MOST_KEPT:],
        )


def study(api: Api, scanner: Scanner | None, data: bytes, body: Json) -> Facts:
    return Facts(
        scanner.scan(data, body) if scanner else Findings(),
        read_content(api.conversation(body)),
        tuple(signatures(data)),
        tuple(item_references(body)[-MOST_KEPT:]),
    )
