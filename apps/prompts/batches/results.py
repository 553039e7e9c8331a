"""A batch's output file, which is also what lets it resume.

An item's request id is made from its values, under a key that lies beside the output. So the same
item always has the same id, wherever its line moves, and a changed one never gets an old answer.
"""

import codecs
import fcntl
import hmac
import os
import secrets
import shutil
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import msgspec

from apps.prompts.batches.items import Item, ItemName
from apps.prompts.requests import Target
from qinglong.core.files import file_errors, sync_folder, write_private_file
from qinglong.core.refusals import Reason, Refusal, Spent, invalid


class ItemError(msgspec.Struct, omit_defaults=True):
    reason: Reason
    message: str
    spent: Spent
    hint: str | None = None


class Outcome(msgspec.Struct, rename="camel", omit_defaults=True):
    """One line of the output."""

    item: ItemName
    request_id: str
    text: str | None = None
    tool_calls: list[dict[str, Any]] | None = None
    error: ItemError | None = None
    finish_reason: str | None = None
    provider: str | None = None
    model: str | None = None
    usage: Any = None
    warning: str | None = None

    @property
    def is_final(self) -> bool:
        """Whether sending its id again could tell nothing new."""
        return self.error is None or (
            self.error.spent is not Spent.NO
            and self.error.reason not in (Reason.IN_PROGRESS, Reason.UNAVAILABLE)
        )


# A nameless database is a temporary file, which keeps memory flat and vanishes with the process.
_TABLES = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE outcome (id TEXT PRIMARY KEY, line BLOB, is_set_aside INTEGER);
    CREATE TABLE item (position INTEGER PRIMARY KEY, id TEXT UNIQUE, name BLOB);
    CREATE INDEX item_by_name ON item (name);
    CREATE TABLE repeats (digest BLOB PRIMARY KEY, n INTEGER);
    CREATE VIEW unmatched AS SELECT * FROM outcome WHERE id NOT IN (SELECT id FROM item);
"""
_COUNT_REPEAT = "INSERT INTO repeats VALUES (?, 1) ON CONFLICT (digest) DO UPDATE SET n = n + 1"
_SET_ASIDE = "UPDATE outcome SET is_set_aside = 1 WHERE id = ?"
_FORGET = "DELETE FROM outcome WHERE id = ?"


class Results(ExitStack):
    """Lines are appended as they come. `tidy` leaves one for each item, in the input's order."""

    def __init__(self, path: Path, target: Target) -> None:
        super().__init__()
        self.path = path.resolve()
        self.aside_path = self.path.with_name(f"{self.path.name}.old")
        self._key_path = self.path.with_name(f"{self.path.name}.key")
        self._target = target
        self._lock = threading.Lock()

    def __enter__(self) -> "Results":
        with ExitStack() as opening, self._writing():
            self._key = self._hold_key(opening)
            index = sqlite3.connect("", isolation_level=None, check_same_thread=False)
            self._index = opening.enter_context(closing(index))
            index.executescript(_TABLES)
            self._read_back(self.aside_path, is_set_aside=True)
            self._read_back(self.path, is_set_aside=False)
            self._file = opening.enter_context(self.path.open("ab", buffering=0))
            self.push(opening.pop_all())
        return self

    def enter(self, item: Item) -> tuple[str, Outcome | None]:
        """Return the item's request id, and what became of it before."""
        values = item.values.message if isinstance(item.values, Refusal) else item.values
        path = item.name if isinstance(item.name, str) else None
        facts = msgspec.json.encode([self._target, path, values], order="sorted")
        digest, name = hmac.digest(self._key, facts, "sha256")[:16], msgspec.json.encode(item.name)
        with self._writing():
            index = self._index
            index.execute(_COUNT_REPEAT, [digest])
            [count] = index.execute("SELECT n FROM repeats WHERE digest = ?", [digest]).fetchone()
            request_id = f"batch-{digest.hex()}-{count}"
            index.execute("INSERT INTO item (id, name) VALUES (?, ?)", [request_id, name])
            row = index.execute("SELECT line FROM outcome WHERE id = ?", [request_id]).fetchone()
        return request_id, row and _decode(row[0])

    def add(self, outcome: Outcome) -> None:
        line = _line_of(outcome)
        with self._writing():
            self._remember(outcome.request_id, line, is_set_aside=False)
            unwritten = memoryview(line)
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]

    def tidy(self, *, has_read_all: bool) -> int:
        """Return how many paid outcomes were set aside, because their item is no longer there."""
        with self._writing():
            moved = 0
            for outcome in self._unmatched(is_set_aside=False):
                is_paid = outcome.error is None or outcome.error.spent is not Spent.NO
                if has_read_all or self._has_item(outcome.item):
                    moved += is_paid
                    self._index.execute(_SET_ASIDE if is_paid else _FORGET, [outcome.request_id])
            # This one first, so that a crash between the two loses nothing.
            if moved:
                self._replace(self.aside_path, self._unmatched(is_set_aside=True))
            self._replace(self.path, self._in_order())
        return moved

    def _hold_key(self, stack: ExitStack) -> bytes:
        path = self.path
        if path.exists() and not path.is_file():
            raise invalid("--out must be a regular file, so that the batch can resume.")
        has_lines = path.exists() and path.stat().st_size > 0
        if has_lines and not (self._key_path.exists() and self._key_path.stat().st_size):
            raise invalid(
                f"{path.name} is not empty, and has no {self._key_path.name} beside it.",
                hint="Name a new file for --out. To resume a moved batch, move its key too.",
            )
        descriptor = os.open(self._key_path, os.O_RDWR | os.O_CREAT, 0o600)
        file = stack.enter_context(os.fdopen(descriptor, "r+b", buffering=0))
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Refusal(Reason.IN_PROGRESS, f"Another batch is writing {path.name}.") from None
        if path.exists() and (key := file.read(64)):
            return key
        # With no output, this is a new batch.
        file.write(key := secrets.token_hex(32).encode())
        os.fsync(descriptor)
        write_private_file(path, b"")
        return key

    def _read_back(self, path: Path, *, is_set_aside: bool) -> None:
        if not path.exists():
            return
        with path.open("r+b") as file:
            start, line = 0, b"\n"
            for number, line in enumerate(file, 1):
                try:
                    if text := line.removeprefix(codecs.BOM_UTF8).strip():
                        self._remember(_decode(text).request_id, text, is_set_aside=is_set_aside)
                except (msgspec.DecodeError, UnicodeError):
                    if line.endswith(b"\n"):
                        message = f"Line {number} of {path.name} is not a batch's result."
                        raise invalid(message, hint="Take that line out.") from None
                    file.truncate(start)  # The batch was killed while it wrote this.
                    return
                start += len(line)
            if not line.endswith(b"\n"):
                file.write(b"\n")

    def _remember(self, request_id: str, line: bytes, *, is_set_aside: bool) -> None:
        self._index.execute(
            "REPLACE INTO outcome VALUES (?, ?, ?)", [request_id, line, is_set_aside]
        )

    def _has_item(self, name: ItemName) -> bool:
        rows = self._index.execute("SELECT 1 FROM item WHERE name = ?", [msgspec.json.encode(name)])
        return rows.fetchone() is not None

    def _unmatched(self, *, is_set_aside: bool) -> Iterator[Outcome]:
        query = "SELECT line FROM unmatched WHERE is_set_aside = ?"
        return (_decode(line) for (line,) in self._index.execute(query, [is_set_aside]))

    def _in_order(self) -> Iterator[Outcome]:
        query = "SELECT name, line FROM item CROSS JOIN outcome USING (id) ORDER BY position"
        for name, line in self._index.execute(query):
            yield msgspec.structs.replace(_decode(line), item=msgspec.json.decode(name))
        # Of the input that a batch which stopped has not read.
        yield from self._unmatched(is_set_aside=False)

    def _replace(self, path: Path, outcomes: Iterable[Outcome]) -> None:
        draft = path.with_name(f".{path.name}.tmp")
        try:
            write_private_file(draft, b"")
            with draft.open("wb") as file:
                file.writelines(map(_line_of, outcomes))
                file.flush()
                os.fsync(file.fileno())
            shutil.copymode(self.path, draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        sync_folder(path.parent)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._lock, file_errors(self.path, what="The batch's output", verb="written"):
            try:
                yield
            except sqlite3.OperationalError as error:
                message = f"The batch's temporary file cannot be written: {error}."
                raise Refusal(
                    Reason.UNAVAILABLE, message, hint="Set TMPDIR to a larger disk."
                ) from None


def _line_of(outcome: Outcome) -> bytes:
    return msgspec.json.encode(outcome) + b"\n"


def _decode(line: bytes) -> Outcome:
    return msgspec.json.decode(line, type=Outcome)
