"""A relay in front of PostgreSQL that counts what its clients ask."""

import socket
import struct
import threading
from collections import Counter
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer


class Wiretap(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream = ("127.0.0.1", port)
        self.messages = Counter()
        self.connections = 0

    def process_request(self, request, address):
        self.connections += 1
        super().process_request(request, address)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def in_place_of(self, url):
        relayed = url.replace(f":{self.upstream[1]}/", f":{self.server_address[1]}/")
        return f"{relayed}?sslmode=disable&gssencmode=disable"

    def count(self, action):
        """The statements and the round trips of the action: by Query, Execute and Sync messages."""
        self.messages.clear()
        action()
        queries = self.messages[b"Q"]
        return queries + self.messages[b"E"], queries + self.messages[b"S"]


class _Relay(StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError), socket.create_connection(self.server.upstream) as upstream:
            upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            threading.Thread(target=self._relay_replies, args=[upstream], daemon=True).start()
            upstream.sendall(self._read_sized())  # The start-up message has no type.
            while kind := self.rfile.read(1):
                self.server.messages[kind] += 1
                upstream.sendall(kind + self._read_sized())

    def _read_sized(self):
        size = self.rfile.read(4)
        return size + self.rfile.read(struct.unpack("!i", size)[0] - 4)

    def _relay_replies(self, upstream):
        with suppress(OSError):
            while replies := upstream.recv(65536):
                self.connection.sendall(replies)
