"""Runs the service, and keeps it busy with requests that are all new, as production would."""

import http.client
import http.server
import itertools
import threading
import time

import app

server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), app.Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
connection = http.client.HTTPConnection("127.0.0.1", server.server_port)
for number in itertools.count():
    connection.request("POST", "/embed", f"query {number}")
    connection.getresponse().read()
    time.sleep(0.005)
