"""Showing a person that the command is waiting, and a script nothing."""

import itertools
import sys
import threading
import time


class Spinner:
    def __init__(self) -> None:
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._spin, daemon=True)

    def start(self) -> None:
        if sys.stderr.isatty():
            self._thread.start()

    def stop(self) -> None:
        self._done.set()
        if self._thread.is_alive():
            self._thread.join()

    def _spin(self) -> None:
        started = time.monotonic()
        for frame in itertools.cycle("|/-\\"):
            seconds = time.monotonic() - started
            print(
                f"\r{frame} Waiting for the model ({seconds:.0f}s)",
                end="",
                file=sys.stderr,
                flush=True,
            )
            if self._done.wait(0.1):
                break
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)
