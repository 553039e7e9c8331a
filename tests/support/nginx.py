"""nginx, as examples/deploy sets it up, with a throwaway certificate for 127.0.0.1."""

import re
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress

import pytest
import trustme

from tests.support.site import CHECKOUT
from tests.support.waiting import wait_until


@contextmanager
def nginx_in_front_of(server, port, folder):
    """Yield the authority that signed its certificate."""
    program, authority = shutil.which("nginx") or pytest.skip("nginx was not found"), trustme.CA()
    certificate = folder / "both.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(certificate)
    example = (CHECKOUT / "examples/deploy/nginx.conf").read_text()
    example = example.replace("listen 443", f"listen 127.0.0.1:{port}")
    example = example.replace("server 127.0.0.1:5800", f"server 127.0.0.1:{server.port}")
    example = re.sub(r"/etc/ssl/.*pem", str(certificate), example)
    kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    folders = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    main = "daemon off; master_process off; pid nginx.pid; events {}"
    (folder / "nginx.conf").write_text(f"{main} http {{ access_log off; {folders} {example} }}")

    def is_listening():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as proxy:
        try:
            wait_until(lambda: is_listening() or proxy.poll() is not None)
            yield authority
        finally:
            proxy.kill()
