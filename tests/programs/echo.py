"""A small HTTP server: echo.py PORT CODE [supervised].

It runs CODE for each request, which may use `body` and set `status`, `kind` and `answer`.
"""

import ctypes
import http.server
import os
import sys

CODE = compile(sys.argv[2], "code", "exec")
NAMES = {"libc": ctypes.CDLL(None), "status": 200, "kind": "text/plain", "answer": b""}
KEPT = NAMES["kept"] = []


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        NAMES.update(body=self.rfile.read(int(self.headers["content-length"])), path=self.path, headers=self.headers)
        NAMES["handler"] = self
        exec(CODE, NAMES)
        self.send_response(NAMES["status"])
        self.send_header("content-length", str(len(NAMES["answer"])))
        self.send_header("content-type", NAMES["kind"])
        self.end_headers()
        if NAMES["answer"]:
            self.wfile.write(NAMES["answer"])


server = http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
print(server.server_port, flush=True)
while "supervised" in sys.argv and os.fork():
    os.wait()
server.serve_forever()
