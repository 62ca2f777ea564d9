"""A small HTTP server: echo.py PORT CODE. It runs CODE for each request, which may use `body` and set `status`."""

import ctypes
import http.server
import sys

CODE = compile(sys.argv[2], "code", "exec")
NAMES = {"libc": ctypes.CDLL(None), "status": 200}
KEPT = NAMES["kept"] = []


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        NAMES.update(body=self.rfile.read(int(self.headers["content-length"])), path=self.path, headers=self.headers)
        exec(CODE, NAMES)
        self.send_response(NAMES["status"])
        self.send_header("content-length", "0")
        self.end_headers()


server = http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
print(server.server_port, flush=True)
server.serve_forever()
