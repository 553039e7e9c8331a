"""Whether an address that an operator gave can be connected to at all."""

from urllib.parse import urlsplit


def is_http_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        # The encoding that a resolver applies, which refuses an empty or overlong label.
        host = (url.hostname or "").encode("idna")
        return url.scheme in {"http", "https"} and 0 < len(host) <= 253 and url.port != 0
    except ValueError:
        return False
