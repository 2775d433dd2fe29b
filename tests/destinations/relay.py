"""A second address for a server, which a test can cut."""

import contextlib
import socket
import threading


class Relay:
    """Passes TCP connections on to a port on loopback. Use it in a `with` statement."""

    def __init__(self, port):
        self.target, self.sockets, self.is_cut = ("127.0.0.1", port), [], False
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self.accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cut()
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                if self.is_cut:
                    client.close()
                    continue
                server = socket.create_connection(self.target)
                self.sockets += [client, server]
                for ends in (client, server), (server, client):
                    threading.Thread(target=self.copy, args=ends, daemon=True).start()

    def copy(self, source, target):
        with contextlib.suppress(OSError):
            while (data := source.recv(1 << 16)) and not self.is_cut:
                target.sendall(data)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def cut(self):
        """Breaks the open connections, and every later one until `mend`."""
        self.is_cut = True
        for end in self.sockets:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def mend(self):
        for end in self.sockets:
            end.close()
        self.sockets, self.is_cut = [], False
