"""Stops a solve that is running in compiled code, on Ctrl-C or when its pool of threads ends."""

import signal
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar

# Set by a pool in each of its threads, since Ctrl-C reaches only the main one.
stop: ContextVar[threading.Event | None] = ContextVar("stop", default=None)
_holding: ContextVar[bool] = ContextVar("holding", default=False)


def cancelled() -> bool:
    event = stop.get()
    return event is not None and event.is_set()


@contextmanager
def interruptible() -> Iterator[None]:
    """Run a solver whose callback polls ``cancelled``, and raise once it has returned.

    Ctrl-C is held back meanwhile, because HiGHS swallows an exception raised in a callback.
    Around many short runs, one outer use saves each of them the change of handlers.
    """
    in_main = threading.current_thread() is threading.main_thread()
    if in_main and _holding.get():
        yield
        return
    if in_main and callable(signal.getsignal(signal.SIGINT)):
        pressed = threading.Event()
        token, held = stop.set(pressed), _holding.set(True)
        handler = signal.signal(signal.SIGINT, lambda *_: pressed.set())
        try:
            yield
        finally:
            stop.reset(token)
            _holding.reset(held)
            signal.signal(signal.SIGINT, handler)
            if pressed.is_set():
                signal.raise_signal(signal.SIGINT)
    else:
        yield
    if cancelled():
        raise CancelledError
