"""The systems that can be measured, keyed by their `--systems` names."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from importlib.metadata import version

from bench.peers.aegra import Aegra
from bench.peers.agno import Agno
from bench.peers.peer import Peer
from bench.system import System
from bench.warmloop import Warmloop

WARMLOOP = "warmloop"


@dataclass(frozen=True)
class SystemEntry:
    title: str
    version: str
    start: Callable[[int], AbstractAsyncContextManager[System]]
    """Takes the number of workers, which only Warmloop has."""
    variation: str = ""
    """Describes a non-default setting, which gets its own table row."""


def _build_peer_entry(
    peer_class: type[Peer], title: str, variation: str = "", **settings: object
) -> SystemEntry:
    return SystemEntry(
        title, peer_class.environment.version, lambda _: peer_class.start(**settings), variation
    )


SYSTEMS = {
    WARMLOOP: SystemEntry("Warmloop", f"warmloop=={version('warmloop')}", Warmloop.start),
    "agno-default": _build_peer_entry(Agno, "Agno default"),
    "agno": _build_peer_entry(Agno, "Agno tuned", tuned=True),
    "aegra": _build_peer_entry(Aegra, "Aegra tuned"),
    "agno-1h": _build_peer_entry(
        Agno, "Agno tuned", "set to the 1-hour lifetime", tuned=True, ttl="1h"
    ),
    "agno-context": _build_peer_entry(
        Agno, "Agno tuned", "with the context in its prompt", tuned=True, context_in_prompt=True
    ),
    "agno-x2": _build_peer_entry(Agno, "Agno tuned", "in two processes", tuned=True, processes=2),
    "aegra-x2": _build_peer_entry(Aegra, "Aegra tuned", "in two processes", processes=2),
}
COMPARED_SYSTEMS = (WARMLOOP, "agno-default", "agno", "aegra")
