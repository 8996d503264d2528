"""moto on loopback, behind a proxy that delays each request and counts the bytes of the replies."""

import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import boto3

from benches.measure import BenchError

BUCKET = "bench"
DELAY_SECONDS = 0.05


@dataclass
class Server:
    port: int
    listener: socket.socket = field(default_factory=lambda: socket.create_server(("127.0.0.1", 0), backlog=256))
    #: The size of each block that the proxy has passed back.
    replies: list[int] = field(default_factory=list)

    def upload(self, folder: Path) -> str:
        keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy", "region_name": "us-east-1"}
        client = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{self.port}", **keys)
        client.create_bucket(Bucket=BUCKET)
        for file in folder.iterdir():
            client.put_object(Bucket=BUCKET, Key=f"{folder.name}/{file.name}", Body=file.read_bytes())
        return f"s3://{BUCKET}/{folder.name}"

    def environment(self) -> dict[str, str]:
        """What sends any client through the proxy, and nowhere else."""
        url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        return {name: value for name, value in os.environ.items() if not name.startswith("AWS_")} | {
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ALLOW_HTTP": "true",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": url,
            "S3_ENDPOINT_URL": url,
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def accept(self) -> None:
        with suppress(OSError):
            while True:
                client, server = self.listener.accept()[0], socket.create_connection(("127.0.0.1", self.port))
                threading.Thread(target=self._relay, args=[client, server, True], daemon=True).start()
                threading.Thread(target=self._relay, args=[server, client, False], daemon=True).start()

    def _relay(self, source: socket.socket, sink: socket.socket, is_request: bool) -> None:
        block = memoryview(bytearray(1 << 20))
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while count := source.recv_into(block):
                if not is_request:
                    self.replies.append(count)
                elif bytes(block[:4]) in (b"GET ", b"HEAD"):
                    time.sleep(DELAY_SECONDS)
                sink.sendall(block[:count])
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


@contextmanager
def serving() -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        server = Server(free.getsockname()[1])
    command = [sys.executable, "-m", "moto.server", "--host=127.0.0.1", f"--port={server.port}"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as moto, server.listener:
        try:
            while not _answers(server.port):
                if moto.poll() is not None:
                    raise BenchError("moto did not start")
                time.sleep(0.1)
            threading.Thread(target=server.accept, daemon=True).start()
            yield server
        finally:
            moto.kill()


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
