"""A package's files in a folder, outside of which nothing is read."""

import os
import re
from collections.abc import Iterator
from itertools import filterfalse, islice
from pathlib import Path

from apps.packages.packing import unpack
from apps.packages.reading import MAX_FILES, Reading, read_package
from qinglong.core.documents import MAX_BODY_BYTES
from qinglong.core.files import file_errors
from qinglong.core.refusals import Reason, invalid

_NEVER_A_PROMPT = re.compile(r"(^|/)(\.|package\.json$|readme|licen[cs]e|changelog)", re.IGNORECASE)


def read_folder(folder: Path) -> Reading:
    """Takes a packed file too."""
    with file_errors(folder, what="The package", reason=Reason.INVALID_REQUEST):
        if folder.is_dir():
            return _naming_misplaced(folder, read_package(_Folder(folder)))
        if folder.name == "package.json" and folder.exists():
            raise invalid("Name the package's folder, not its package.json.")
        with folder.open("rb") as file:
            return unpack(file.read(MAX_BODY_BYTES + 1))


def _naming_misplaced(folder: Path, reading: Reading) -> Reading:
    """Name the prompts that lie in the wrong place as skipped."""
    home = folder / "prompts"
    strays = sorted(
        str(path.relative_to(folder))
        for pattern in ("[!.]*.prompt", "[Pp]rompt*/[!.]*.prompt", "[Pp]rompt*/[!.]*.json")
        for path in folder.glob(pattern)
        if not (home.exists() and path.parent.samefile(home))
    )
    reading.skipped.extend(strays)
    return reading


class _Folder:
    def __init__(self, root: Path) -> None:
        self._root = root

    def paths(self) -> list[str]:
        prompts = self._root / "prompts"
        return list(islice(self._walk(prompts), MAX_FILES + 1)) if prompts.is_dir() else []

    def strays(self) -> list[str]:
        found = (
            os.path.relpath(path, self._root) for path in self._root.rglob("*") if path.is_file()
        )
        return list(islice(filterfalse(_NEVER_A_PROMPT.search, found), MAX_FILES))

    def read(self, path: str, max_bytes: int) -> bytes:
        file = self._root / path
        with file_errors(file, what="The file", reason=Reason.INVALID_REQUEST):
            file.stat()
            if self._leads_out(file):
                raise invalid("A symlink leads out of the package folder.")
            if not file.is_file():
                raise invalid("This is not a regular file.")
            with file.open("rb") as opened:
                return opened.read(max_bytes)

    def _walk(self, folder: Path) -> Iterator[str]:
        if self._leads_out(folder):
            place = folder.relative_to(self._root)
            raise invalid(f"{place}: A symlink leads out of the package folder.")
        for entry in folder.iterdir():
            if entry.name.startswith("."):
                continue
            # A link to a folder inside the package may form a loop, so it is named as skipped.
            if entry.is_dir() and (not entry.is_symlink() or self._leads_out(entry)):
                yield from self._walk(entry)
            else:
                yield str(entry.relative_to(self._root))

    def _leads_out(self, path: Path) -> bool:
        return not Path(os.path.realpath(path)).is_relative_to(self._root.resolve())
