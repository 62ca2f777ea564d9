"""A small service that turns a text into a vector. Usage: app.py PORT"""

import hashlib
import http.server
import sys
import uuid

TRACES: dict[str, bytes] = {}


def embed(text: bytes) -> bytes:
    return hashlib.shake_128(text).digest(6144)


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        vector = embed(self.rfile.read(int(self.headers["Content-Length"])))
        TRACES[uuid.uuid4().hex] = vector.hex().encode()  # in case somebody asks about this request
        self.send_response(200)
        self.send_header("Content-Length", str(len(vector)))
        self.end_headers()
        self.wfile.write(vector)

    def log_message(self, *_: object) -> None:
        pass


if __name__ == "__main__":
    server = http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
