"""A batch's input, read one item at a time."""

import codecs
import copy
import os
from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import IO

import msgspec

from apps.packages.command_line import GivenValues
from apps.packages.content import Parameter
from apps.prompts.requests import Values
from qinglong.core.documents import MAX_BODY_BYTES, read_json
from qinglong.core.refusals import Reason, Refusal, invalid

# A line's number, from 1, or a file's path.
ItemName = int | str


class Item(msgspec.Struct, frozen=True):
    name: ItemName
    # Or why it has none.
    values: Values | Refusal


def items_in_lines(stream: IO[bytes]) -> Iterator[Item]:
    for number, line in enumerate(_lines(stream), 1):
        if line.removeprefix(codecs.BOM_UTF8).strip():
            try:
                yield Item(number, _values_in(line, f"Line {number}"))
            except Refusal as refusal:
                yield Item(number, refusal)


def count_items(stream: IO[bytes]) -> int | None:
    """None for a pipe, which can be read only once."""
    if not stream.seekable():
        return None
    start = stream.tell()
    count = sum(1 for line in _lines(stream) if line.strip())
    stream.seek(start)
    return count


def items_in_files(
    parameter: Parameter, paths: Sequence[str], options: Namespace
) -> Iterator[Item]:
    for path in paths:
        one_file = copy.copy(options)
        one_file.param, one_file.file = None, [(parameter.name, path)]
        name = os.fsencode(path).decode(errors="backslashreplace")
        try:
            yield Item(name, GivenValues(one_file)([parameter]))
        except Refusal as refusal:
            yield Item(name, refusal)


def _lines(stream: IO[bytes]) -> Iterator[bytes]:
    """Of a line that is over the limit, only the start."""
    while line := stream.readline(MAX_BODY_BYTES + 1):
        rest = line
        while rest and not rest.endswith(b"\n"):
            rest = stream.readline(MAX_BODY_BYTES)
        yield line


def _values_in(line: bytes, what: str) -> Values:
    if len(line) > MAX_BODY_BYTES:
        raise Refusal(Reason.INPUT_TOO_LARGE, f"{what} is larger than {MAX_BODY_BYTES} bytes.")
    values = read_json(line, what)
    if not isinstance(values, dict):
        hint = 'Write one on each line, as in {"text": "…"}.'
        raise invalid(f"{what} is not an object of parameters.", hint=hint)
    return values
