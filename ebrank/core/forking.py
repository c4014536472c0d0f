"""A forked process inherits Polars' thread pool without its threads, and would wait for ever."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from ebrank.core.errors import InputError

# The process in which Polars had started its pool by the time of a fork.
_pool_owner: int | None = None


def _notice_the_pool() -> None:
    # Polars has no call that says whether its pool has started. Linux, the one system where
    # multiprocessing forks by default, lists the threads by name.
    global _pool_owner
    if _pool_owner is None and "polars" in sys.modules:
        for thread in Path("/proc/self/task").glob("*/comm"):
            with suppress(OSError):  # The thread has just ended.
                if thread.read_bytes() == b"polars-0\n":
                    _pool_owner = os.getpid()


def refuse_if_forked() -> None:
    """Call this before using Polars."""
    if _pool_owner not in (None, os.getpid()):
        raise InputError(
            "Polars, which reads ebrank's tables, cannot run in a process forked after its first "
            'use. Start the workers with multiprocessing.get_context("spawn").'
        )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_notice_the_pool)
