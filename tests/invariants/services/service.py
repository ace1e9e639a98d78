"""Answers HTTP on the loopback port of its argument, from a pool that multiplies matrices."""

import importlib
import sys
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# By name, since the type checker has no numpy.
numpy = importlib.import_module("numpy")
pool = ThreadPoolExecutor(4)


def work() -> int:
    """The matrices are large enough for OpenBLAS to use its own threads."""
    product = numpy.ones((100, 100)) @ numpy.arange(100_000.0).reshape(100, 1000)
    return int((product[0] - product[0, 0]).sum()) // 100


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n%d\n" % pool.submit(work).result())
        if self.path == "/stop":
            self.server.shutdown()


with ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler) as server:
    server.serve_forever()
