"""A proxy on loopback that holds a request until the test lets it through."""

import json
import socket
import threading
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.processes import wait_until


class Hold:
    """Catches the first request to an endpoint that has `field` in its JSON. The server sees it only on release."""

    def __init__(self, endpoint, field):
        self.endpoint, self.field = endpoint, field
        self.client, self.status = None, None
        self.released = threading.Event()

    def catches(self, path, body):
        return not self.client and path.endswith(self.endpoint) and self.field in json.loads(body)

    def client_is_waiting(self):
        try:
            return self.client.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT) != b""
        except BlockingIOError:
            return True

    def drop_client(self):
        """As a load balancer does with a request that takes too long."""
        wait_until(lambda: self.client).shutdown(socket.SHUT_RDWR)

    def release(self):
        self.released.set()
        assert wait_until(lambda: self.status) == 200, "the held request took no effect"


class _Relay(BaseHTTPRequestHandler):
    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if hold := next((hold for hold in self.server.holds if hold.catches(self.path, body)), None):
            hold.client = self.connection
            hold.released.wait()
        with closing(HTTPConnection("127.0.0.1", self.server.upstream_port)) as upstream:
            upstream.request(self.command, self.path, body, {"Content-Type": self.headers.get("Content-Type", "")})
            answer = upstream.getresponse()
            content = answer.read()
        if hold:
            hold.status = answer.status
        with suppress(OSError):  # the client has left
            self.send_response(answer.status)
            self.send_header("Content-Type", answer.getheader("Content-Type", ""))
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = relay

    def log_message(self, *_):
        pass


class Proxy(ThreadingHTTPServer):
    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream_port, self.holds = upstream_port, []
        self.uri = f"http://127.0.0.1:{self.server_port}"

    def hold(self, endpoint, field):
        self.holds.append(Hold(endpoint, field))
        return self.holds[-1]


@contextmanager
def proxy_to(port):
    with Proxy(port) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy
        finally:
            for hold in proxy.holds:
                hold.released.set()
            proxy.shutdown()
