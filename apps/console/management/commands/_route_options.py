"""The options that say how a provider is reached: through a proxy, or trusting a private CA."""

import ssl
from argparse import ArgumentParser, Namespace
from pathlib import Path
from urllib.parse import urlsplit

from qinglong.core.addresses import is_http_url
from qinglong.core.commands import given
from qinglong.core.files import file_errors
from qinglong.core.refusals import Reason, invalid
from qinglong.core.secret_input import piped_secret


def add_route_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("proxy and CA")
    proxy = group.add_mutually_exclusive_group()
    proxy.add_argument("--proxy", metavar="URL", help="an HTTP or HTTPS proxy")
    proxy.add_argument(
        "--proxy-stdin", action="store_true", help="read a proxy URL that holds a password"
    )
    proxy.add_argument("--no-proxy", action="store_true", help="connect directly again")
    authority = group.add_mutually_exclusive_group()
    authority.add_argument(
        "--ca-file", type=Path, metavar="PEM", help="trust only these authorities; they are copied"
    )
    authority.add_argument(
        "--no-ca-file", action="store_true", help="trust the public authorities again"
    )


def route_changes(options: Namespace) -> dict[str, str]:
    return given(proxy_url=_proxy_url(options), ca_certificates=_certificates(options))


def _proxy_url(options: Namespace) -> str | None:
    if options.no_proxy:
        return ""
    if options.proxy_stdin and getattr(options, "key_stdin", False):
        options.parser.error("stdin can hold only one secret: set the proxy with `update`")
    text: str | None = piped_secret() if options.proxy_stdin else options.proxy
    if text is None:
        return None
    if not (is_http_url(text) and text.isascii() and text.isprintable()):
        raise invalid("A proxy's URL looks like http://HOST:PORT.")
    if urlsplit(text).password and not options.proxy_stdin:
        raise invalid(
            "A password in an argument shows in `ps`.", hint="Pipe the URL to --proxy-stdin."
        )
    return text


def _certificates(options: Namespace) -> str | None:
    if options.ca_file is None:
        return "" if options.no_ca_file else None
    with file_errors(options.ca_file, what="The CA file", reason=Reason.INVALID_REQUEST):
        text = options.ca_file.read_text("ascii", "ignore")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.load_verify_locations(cadata=text)
    except (ssl.SSLError, ValueError):
        raise invalid("The CA file holds no certificate in PEM form.") from None
    return str(text)
