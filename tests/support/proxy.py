"""A loopback TCP proxy that breaks connections to a test server at a chosen instant."""

import contextlib
import re
import socket
import threading
from typing import Literal, Self

import sqlalchemy as sa

from tests.support.databases import with_port

Timing = Literal["before", "after"]

# Before it is PostgreSQL's length or statement name, MySQL's COM_QUERY, or another statement.
# The ending cannot stand next to the word in a payload or in "READ COMMITTED".
_COMMIT = re.compile(rb"(?:[\x00-\x1f]|; )COMMIT;?(?:\x00|\Z)", re.IGNORECASE)


class Proxy:
    """Connect to `proxy.url` instead of `url`."""

    def __init__(self, url: str) -> None:
        self._server_port = sa.make_url(url).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._lock = threading.Lock()
        self._links: set[_Link] = set()
        self._plan: tuple[Timing, bytes] | None = None
        self.url = with_port(url, self._listener.getsockname()[1])
        self.commits_cut = 0
        self.refusing = False
        self.refused = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def cut_all(self) -> None:
        with self._lock:
            for link in self._links:
                link.cut()

    def cut_before_commit(self, following: bytes = b"") -> None:
        """Drop the next COMMIT, so the server rolls back.

        With `following`, only on a connection that sends those bytes from now on.
        """
        self._plan = ("before", following)

    def cut_after_commit(self, following: bytes = b"") -> None:
        """Let the next COMMIT through and drop the server's answer."""
        self._plan = ("after", following)

    def close(self) -> None:
        self.refusing = True
        _shut(self._listener)
        self._listener.close()
        self.cut_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, contextlib.suppress(OSError):
            if self.refusing:
                self.refused += 1
                return
            with socket.create_connection(("127.0.0.1", self._server_port)) as server:
                self._relay(_Link(client, server))

    def _relay(self, link: "_Link") -> None:
        with self._lock:
            self._links.add(link)
        answers = threading.Thread(target=link.forward_answers, daemon=True)
        answers.start()
        try:
            self._forward_requests(link)
        finally:
            link.cut()
            answers.join()
            with self._lock:
                self._links.discard(link)

    def _forward_requests(self, link: "_Link") -> None:
        while request := link.client.recv(65536):
            timing = self._timing_for(link, request)
            if timing == "before":
                return
            link.drops_next_answer = timing == "after"
            link.server.sendall(request)

    def _timing_for(self, link: "_Link", request: bytes) -> Timing | None:
        with self._lock:
            if self._plan is None:
                return None
            timing, following = self._plan
            link.is_marked |= following in request
            if not (link.is_marked and _COMMIT.search(request)):
                return None
            self._plan = None
            self.commits_cut += 1
            for other in self._links:
                other.is_marked = False
            return timing


class _Link:
    def __init__(self, client: socket.socket, server: socket.socket) -> None:
        self.client = client
        self.server = server
        self.is_marked = False
        self.drops_next_answer = False
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def forward_answers(self) -> None:
        with contextlib.suppress(OSError):
            while (answer := self.server.recv(65536)) and not self.drops_next_answer:
                self.client.sendall(answer)
        self.cut()

    def cut(self) -> None:
        _shut(self.client)
        _shut(self.server)


def _shut(end: socket.socket) -> None:
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
