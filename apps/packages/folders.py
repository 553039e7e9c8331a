"""A package's files in a folder, outside of which nothing is read."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from apps.packages.packing import unpack
from apps.packages.reading import MAX_FILES, Reading, read_package
from qinglong.core.documents import MAX_BODY_BYTES
from qinglong.core.files import file_errors
from qinglong.core.refusals import Reason, invalid


def read_folder(folder: Path) -> Reading:
    """Takes a packed file too."""
    with file_errors(folder, what="The package", reason=Reason.INVALID_REQUEST):
        if folder.is_dir():
            return _minding_strays(folder, read_package(_Folder(folder)))
        if folder.name == "package.json" and folder.exists():
            raise invalid("Name the package's folder, not its package.json.")
        with folder.open("rb") as file:
            return unpack(file.read(MAX_BODY_BYTES + 1))


def _minding_strays(folder: Path, reading: Reading) -> Reading:
    """Prompts in the wrong place would make an empty package, and take the live one down."""
    home = folder / "prompts"
    strays = sorted(
        str(path.relative_to(folder))
        for pattern in ("[!.]*.prompt", "[Pp]rompt*/[!.]*.prompt", "[Pp]rompt*/[!.]*.json")
        for path in folder.glob(pattern)
        if not (home.exists() and path.parent.samefile(home))
    )
    if strays and not reading.package.prompts:
        message = f"{strays[0]} is outside prompts/, so the package has no prompt."
        raise invalid(message, hint="Move it into a folder named prompts, beside package.json.")
    reading.skipped.extend(strays)
    return reading


class _Folder:
    def __init__(self, root: Path) -> None:
        self._root = root

    def paths(self) -> list[str]:
        prompts = self._root / "prompts"
        return list(islice(self._walk(prompts), MAX_FILES + 1)) if prompts.is_dir() else []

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
