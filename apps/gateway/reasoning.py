"""Keeping a model's reasoning out of its answer, where the server leaves it in."""

from collections.abc import Iterator
from itertools import chain

from apps.gateway.calls import Call, Reply
from apps.gateway.vendors import vendor_of

_OPEN, _CLOSE = "<think>", "</think>"


def without_reasoning(pieces: Iterator[str], call: Call, reply: Reply) -> Iterator[str]:
    if call.options.reasoning_first and not reply.had_unopened_reasoning:
        return _after_first_close(pieces, call, reply)
    return without_leading_block(pieces, vendor_of(call.provider).reasoning_tag)


def without_leading_block(pieces: Iterator[str], tag: str = "think") -> Iterator[str]:
    """Drop a <think> block that opens the text, wherever the pieces happen to split it."""
    opening, closing, space, held = f"<{tag}>", f"</{tag}>", "", ""
    for piece in pieces:
        text = held + piece
        held = text.lstrip()
        space += text.removesuffix(held)
        if len(held) >= len(opening) or not opening.startswith(held):
            break
    if not held.startswith(opening):
        yield space + held
        yield from pieces
        return
    while closing not in held:
        if (more := next(pieces, None)) is None:
            return
        held = held[-len(closing) :] + more
    yield from _without_leading_space(chain([held.partition(closing)[2]], pieces))


def after_unopened_reasoning(text: str, call: Call, reply: Reply) -> str:
    """Some chat templates write the opening tag themselves, so only the closing one comes back."""
    reasoning, closing, answer = text.partition(_CLOSE)
    if not closing or reply.had_unopened_reasoning or call.options.reasoning_first is False:
        return text
    # Where the prompt holds the tag, the answer may well be quoting it.
    if _OPEN in reasoning or any(_CLOSE in message.text for message in call.messages):
        return text
    reply.had_unopened_reasoning = True
    return answer.lstrip()


def _after_first_close(pieces: Iterator[str], call: Call, reply: Reply) -> Iterator[str]:
    held, tail, size = [], "", 0
    for piece in pieces:
        tail, size = tail[-len(_CLOSE) :] + piece, size + len(piece)
        if _CLOSE in tail:
            reply.had_unopened_reasoning = True
            yield from _without_leading_space(chain([tail.partition(_CLOSE)[2]], pieces))
            return
        if size <= call.max_output_bytes + len(piece):
            held.append(piece)
    # A model that ended by itself did not reason this time. One that was cut off still was, and
    # a stop sequence cuts it off with the same finish.
    if reply.finish in (None, "stop") and not call.sampling.stop_sequences:
        yield "".join(held)


def _without_leading_space(pieces: Iterator[str]) -> Iterator[str]:
    yield next(filter(None, map(str.lstrip, pieces)), "")
    yield from pieces
