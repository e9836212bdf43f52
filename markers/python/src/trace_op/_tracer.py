"""Giving a tracer that is already attached the time to probe this package."""

import time

from ._native import is_probed

_PATIENCE_SECONDS = 0.5


def await_probe() -> None:
    """Without this, the ops that follow the import at once would go unseen."""
    try:
        with open("/proc/self/maps", "rb") as maps:
            # The kernel adds this mapping when a process first hits a uprobe.
            traced = b"[uprobes]" in maps.read()
    except OSError:
        return
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while traced and not is_probed() and time.monotonic() < deadline:
        time.sleep(0.001)
