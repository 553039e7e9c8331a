"""A relay on loopback that can go silent, as a network or a proxy does."""

import socket
import threading
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer


class Link(ThreadingTCPServer):
    """While it is cut it passes nothing on, not even a close, and closes nothing itself.

    The kernel still answers TCP's keepalives, so neither end can tell that from a slow peer.
    """

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.port = self.server_address[1]
        self.upstream = ("127.0.0.1", upstream_port)
        self.whole = threading.Event()
        self.whole.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def cut(self):
        self.whole.clear()

    @contextmanager
    def cut_for_a_while(self):
        """Afterwards all that was held up arrives, late."""
        self.cut()
        try:
            yield
        finally:
            self.whole.set()


class _Relay(BaseRequestHandler):
    def handle(self):
        self.server.whole.wait()
        with suppress(OSError), socket.create_connection(self.server.upstream) as upstream:
            back = threading.Thread(target=self._pass, args=[upstream, self.request], daemon=True)
            back.start()
            self._pass(self.request, upstream)
            back.join()

    def _pass(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            while content := source.recv(65536):
                self.server.whole.wait()
                sink.sendall(content)
        self.server.whole.wait()
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
