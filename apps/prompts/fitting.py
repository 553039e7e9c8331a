"""Cutting a prompt's longest value, when the prompt is too long."""

from apps.packages.media import is_url
from apps.prompts.requests import Fit, Values

# Of what would just fit, so that the answer has room too.
_HEADROOM = 0.7
_SHORTEST_BYTES = 200


def text_bytes(values: Values) -> int:
    return sum(map(len, _texts(values).values()))


def shorten(values: Values, fit: Fit, share_that_fits: float | None) -> Values | None:
    """Without a share, it halves the text. None if there is nothing left to cut."""
    texts = _texts(values)
    if not texts:
        return None
    name = max(sorted(texts), key=lambda name: len(texts[name]))
    size, share = len(texts[name]), _HEADROOM * share_that_fits if share_that_fits else 0.5
    if size <= _SHORTEST_BYTES:
        return None
    excess = (1 - share) * text_bytes(values)
    # Where other values are long too, this one does not give up everything for them.
    keep = max(size - excess, size * share / 2, _SHORTEST_BYTES)
    return values | {name: _cut(texts[name], fit, int(keep))}


def _texts(values: Values) -> dict[str, bytes]:
    """Part of a URL, or of an image in one, is no use."""
    texts = ((name, value) for name, value in values.items() if isinstance(value, str))
    return {name: text.encode() for name, text in texts if not is_url(text)}


def _cut(text: bytes, fit: Fit, size: int) -> str:
    """At a line's end, unless that would lose most of what may be kept."""
    if fit == "head":
        kept = text[:size]
        lines = kept[: kept.rfind(b"\n") + 1]
    else:
        kept = text[-size:]
        lines = text[-size - 1 :].partition(b"\n")[2]
    return (lines if 4 * len(lines) >= size else kept).decode(errors="ignore")
