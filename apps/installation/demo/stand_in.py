"""A stand-in for a provider, so that the tour needs no account. It is not a model."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer


class _StandIn(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        lines = [
            line for message in request["messages"] for line in message["content"].splitlines()
        ]
        errors = sum(" ERROR " in line for line in lines)
        text = f"[stand-in, not a model] I was sent {len(lines)} lines, {errors} of them errors."
        reply = {"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, format: str, *args: object) -> None:
        """Keep the tour's output to the commands alone."""


@contextmanager
def stand_in_provider() -> Iterator[str]:
    """Serve on loopback, and yield the base URL."""
    with HTTPServer(("127.0.0.1", 0), _StandIn) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
