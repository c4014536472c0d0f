"""Slow steps deep in a fit say what they are doing, to whoever is listening. Nothing is printed."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Protocol


class Listener(Protocol):
    """It is told each stage, and ``done`` is then set to how much of its ``total`` is finished."""

    done: int

    def start(self, stage: str, total: int | None = None, unit: str = "rows") -> None: ...


LISTENER: ContextVar[Listener | None] = ContextVar("listener", default=None)


def announce(stage: str, total: int | None = None, unit: str = "rows") -> Callable[[int], None]:
    """Begin a stage. Any thread may call the result with the number done so far."""
    if (listener := LISTENER.get()) is None:
        return lambda done: None
    listener.start(stage, total, unit)
    return lambda done: setattr(listener, "done", done)
