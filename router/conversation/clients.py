"""What is known of particular clients, from config/clients.json."""

from ...config import shipped

CLIENTS: list[dict[str, list[str]]] = list(shipped("clients.json")["clients"].values())


def known(key: str) -> tuple[str, ...]:
    """Every client's entries under one key."""
    return tuple(entry for client in CLIENTS for entry in client.get(key, ()))
