"""Reading a reply's body. A limit bounds what is held at once, and not a stream's framing."""

from collections.abc import Iterable, Iterator

import httpx
from httpx_sse import EventSource

from apps.gateway.calls import bad_reply

_EVENT_STREAM = "text/event-stream"
_JSON_LINES = "application/x-ndjson"


def is_stream(response: httpx.Response) -> bool:
    content_type = response.headers.get("content-type", "")
    return _EVENT_STREAM in content_type or _JSON_LINES in content_type


def read_whole(response: httpx.Response, max_bytes: int) -> bytes:
    body = bytearray()
    for chunk in _chunks(response):
        # While a call is queued, DeepSeek sends blank lines. Only the deadline ends those.
        body += chunk if body else chunk.lstrip()
        _check_size(len(body), max_bytes)
    return bytes(body)


def read_events(response: httpx.Response, max_bytes: int) -> Iterator[str]:
    """The data of each server-sent event, or each line of JSON."""
    blocks = _whole_lines(_chunks(response), max_bytes)
    if _JSON_LINES in response.headers["content-type"]:
        lines = (line for block in blocks for line in block.splitlines() if line.strip())
        yield from (line.decode(errors="replace") for line in lines)
        return
    event_bytes = 0

    def counted() -> Iterator[bytes]:
        nonlocal event_bytes
        for block in blocks:
            event_bytes += len(block) if b"data" in block else 0
            _check_size(event_bytes, max_bytes)
            yield block
        yield b"\n\n"  # Some servers close without ending their last event.

    lines_alone = httpx.Response(200, headers={"content-type": _EVENT_STREAM}, content=counted())
    for event in EventSource(lines_alone).iter_sse():
        event_bytes = 0
        if event.data.strip():
            yield event.data


def _chunks(response: httpx.Response) -> Iterator[bytes]:
    # One layer inflates a short read a thousandfold at most. Two would fill the memory.
    if response.headers.get("content-encoding", "identity") not in {"identity", "gzip", "deflate"}:
        raise bad_reply("is compressed, though we asked that it not be")
    return response.iter_bytes()


def _whole_lines(chunks: Iterable[bytes], max_bytes: int) -> Iterator[bytes]:
    """httpx-sse would copy an unfinished line again for each chunk of it."""
    held = bytearray()
    for chunk in chunks:
        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
        if end:
            yield bytes(held) + chunk[:end]
            held.clear()
        held += chunk[end:]
        _check_size(len(held), max_bytes)
    if held.rstrip().endswith((b"}", b"[DONE]")):
        yield bytes(held)


def _check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise bad_reply(f"is larger than the limit of {max_bytes} bytes")
