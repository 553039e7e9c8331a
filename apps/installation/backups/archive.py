"""The backup's format: a ZIP file with an index, and the root's files under `root/`."""

import os
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, BinaryIO

import msgspec

from qinglong.core.documents import MAX_BODY_BYTES, Document, read_document
from qinglong.core.files import file_errors, sync_folder
from qinglong.core.refusals import Reason, Refusal, invalid

_INDEX = "backup.json"
_CHUNK_BYTES = 1024 * 1024


class Index(Document, tag_field="schema", tag="qinglong/backup@v1"):
    taken_at_ms: Annotated[int, msgspec.Meta(ge=0, le=10**14)]
    # Each file's path inside the root, and its mode.
    files: dict[str, Annotated[int, msgspec.Meta(ge=0, le=0o777)]]


class Archive:
    """An open backup, whose names have been checked."""

    def __init__(self, container: zipfile.ZipFile) -> None:
        self._container = container
        members = container.infolist()
        # Other methods can inflate without bound before the stated size is looked at.
        if any(m.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for m in members):
            raise damaged("it is compressed in another way")
        if _INDEX not in container.namelist():
            raise damaged("it has no index")
        with container.open(_INDEX) as index:
            self.index = read_document(index.read(MAX_BODY_BYTES), Index, "The backup's index")
        if not all(map(is_plain_name, self.index.files)):
            raise damaged("it names a file outside the root")
        if sorted(container.namelist()) != sorted([_INDEX, *map(_member, self.index.files)]):
            raise damaged("its files are not those that its index lists")
        self.size_bytes = sum(member.file_size for member in members)

    def check_contents(self) -> None:
        with _reading():
            if self._container.testzip() is not None:
                raise damaged("a checksum is wrong")

    def extract(self, folder: Path) -> None:
        """Write plain private files, whatever kind of entry the archive says they are."""
        for name, mode in self.index.files.items():
            for parent in reversed(Path(name).parents):
                (folder / parent).mkdir(mode=0o700, exist_ok=True)
            with (
                self._container.open(_member(name)) as source,
                _created(folder / name, mode & 0o700 | 0o400) as target,
            ):
                shutil.copyfileobj(source, target, _CHUNK_BYTES)
        for parent in {(folder / name).parent for name in self.index.files}:
            sync_folder(parent)


def write_archive(path: Path, index: Index, folder: Path) -> None:
    with (
        _created(path, 0o600) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as container,
    ):
        for name in index.files:
            container.write(folder / name, _member(name))
        # With no date of its own: ZIP refuses one before 1980, and a router may have no clock.
        container.writestr(zipfile.ZipInfo(_INDEX), msgspec.json.encode(index))


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    with file_errors(path, what="The backup", reason=Reason.INVALID_REQUEST):
        file = path.open("rb")
    with file:
        with _reading():
            archive = Archive(zipfile.ZipFile(file))
        yield archive


def is_plain_name(name: str) -> bool:
    """Whether this is a path that stays inside its folder, and that ZIP can hold."""
    steps = set(name.split("/"))
    return name.isprintable() and not steps & {"", ".", ".."}


def damaged(cause: str) -> Refusal:
    message = f"That file is not a whole backup of QingLong Prompts: {cause}."
    return invalid(message, hint="Use a file that `ql3 backup` wrote, or an earlier one.")


def _member(name: str) -> str:
    return f"root/{name}"


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    # zipfile passes on whatever a broken header leads to; RuntimeError is for a password.
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError):
        raise damaged("it is cut short, damaged or of another format") from None


@contextmanager
def _created(path: Path, mode: int) -> Iterator[BinaryIO]:
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
