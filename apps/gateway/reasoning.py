"""Keeping a model's reasoning out of its answer, where the server leaves it in."""

from collections.abc import Iterator

_OPEN, _CLOSE = "<think>", "</think>"


def without_reasoning(pieces: Iterator[str]) -> Iterator[str]:
    """Drop a <think> block that opens the text, wherever the pieces happen to split it."""
    space, held = "", ""
    for piece in pieces:
        text = held + piece
        held = text.lstrip()
        space += text.removesuffix(held)
        if len(held) >= len(_OPEN) or not _OPEN.startswith(held):
            break
    if not held.startswith(_OPEN):
        yield space + held
        yield from pieces
        return
    while _CLOSE not in held:
        if (more := next(pieces, None)) is None:
            return
        held = held[-len(_CLOSE) :] + more
    held = held.partition(_CLOSE)[2].lstrip()
    while not held and (more := next(pieces, None)) is not None:
        held = more.lstrip()
    yield held
    yield from pieces
