"""The files that tests are made of: those in tests/, and those that they name with file://."""

import io
import json
import posixpath
from pathlib import Path
from typing import Any

from apps.packages.folders import FolderFiles
from apps.packages.media import MAX_MEDIA_BYTES
from apps.packages.problems import Problem
from apps.packages.yaml_text import Parsed, read_yaml
from qinglong.core.documents import read_json
from qinglong.core.refusals import Refusal

MAX_YAML_CHARACTERS = 256 * 1024
FILE_SCHEME = "file://"


class SuiteFiles:
    def __init__(self, folder: Path) -> None:
        self._files = FolderFiles(folder)
        self._contents: dict[str, bytes] = {}

    def locate(self, reference: str) -> str:
        """The path of a file:// value: from tests/, or else from the package's folder."""
        written = reference.removeprefix(FILE_SCHEME)
        paths = [posixpath.normpath(posixpath.join(base, written)) for base in ("tests", "")]
        inside = [path for path in paths if path.partition("/")[0] not in ("", "..")]
        if not inside or not written.isprintable():
            raise Problem(f"{reference} lies outside the package's folder.")
        return next(filter(self._files.has, inside), inside[0])

    def was_read(self, path: str) -> bool:
        return path in self._contents

    def content(self, path: str) -> bytes:
        if path not in self._contents:
            try:
                self._contents[path] = self._files.read(path, MAX_MEDIA_BYTES + 1)
            except Refusal as refusal:
                raise Problem(f"{path}: {refusal.message}") from None
        if len(self._contents[path]) > MAX_MEDIA_BYTES:
            raise Problem(f"{path} is larger than {MAX_MEDIA_BYTES} bytes.")
        return self._contents[path]

    def text(self, path: str) -> str:
        content = self.content(path)
        try:
            return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content)).read()
        except UnicodeError:
            raise Problem(f"{path} is not valid Unicode text: save it as UTF-8.") from None

    def yaml(self, path: str) -> Parsed:
        return read_yaml(self.text(path), "The file", max_characters=MAX_YAML_CHARACTERS)

    def value(self, path: str, *, is_structured: bool) -> Any:
        """Its JSON or YAML, or else its text without the line end that an editor adds."""
        if is_structured and path.endswith(".json"):
            try:
                return read_json(self.text(path), path, quote=True)
            except Refusal as refusal:
                raise Problem(refusal.message) from None
        if is_structured and path.endswith((".yaml", ".yml")):
            try:
                return self.yaml(path).value
            except Problem as problem:
                raise Problem(problem.describe(path)) from None
        return self.text(path).removesuffix("\n")
