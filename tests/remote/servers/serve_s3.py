"""Serves S3 on loopback, with moto. It prints its address, and stops when its stdin closes."""

import logging
import sys
import threading

from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import make_server

logging.getLogger("werkzeug").setLevel(logging.ERROR)
# One request at a time, since moto breaks when two write one key at once.
server = make_server("127.0.0.1", 0, create_backend_app("s3"), threaded=False)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(f"127.0.0.1:{server.server_port}", flush=True)
sys.stdin.read()
