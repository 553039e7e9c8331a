"""Whether an address that an operator gave can be connected to at all."""

import ipaddress
from urllib.parse import urlsplit


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_http_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        # The encoding that a resolver applies, which refuses an empty or overlong label.
        host = (url.hostname or "").encode("idna")
        return url.scheme in {"http", "https"} and 0 < len(host) <= 253 and url.port != 0
    except ValueError:
        return False
