"""`tokenloom.ray` on a real local Ray, which these tests start and stop, and which stays on loopback."""

import contextlib
import ipaddress
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import boto3
import psutil
import pytest
from support import blocks, files, rust, write_corpus, write_records

import tokenloom
from tools.shell import ROOT

ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Whatever its name, on Linux too this makes 127.0.0.1 the node's address. Ray would otherwise find one by
    # pointing a socket at a public DNS server. It is read on import.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


@pytest.fixture(scope="module")
def cluster():
    # The folder's name must be short, since it holds Unix sockets.
    with tempfile.TemporaryDirectory(prefix="ray") as folder, pytest.MonkeyPatch.context() as patch:
        # Even with reporting off, Ray asks the cloud's metadata service where it runs, unless this file says so.
        (Path(folder) / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        for name, value in (ENVIRONMENT | {"HOME": folder}).items():
            patch.setenv(name, value)
        import ray

        import tokenloom.ray

        assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER, "Ray was imported before its variables were set"
        with pytest.raises(RuntimeError, match=r"ray\.init"):
            tokenloom.ray.prepare(__file__, Path(folder) / "out")
        resources = {"num_cpus": 2, "num_gpus": 0, "resources": {"TPU": 0}, "object_store_memory": 100 << 20}
        ray.init("local", include_dashboard=False, _node_ip_address="127.0.0.1", _temp_dir=folder, **resources)
        try:
            yield tokenloom.ray
        finally:
            ray.shutdown()


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    """Several files, in which the first's documents come again at the end, some of them with one more word."""
    folder = tmp_path_factory.mktemp("pages")
    for seed in range(4):
        write_corpus(folder / f"{seed}.jsonl", documents=400, most_words=1500, seed=seed)
    again = (folder / "0.jsonl").read_text().splitlines(keepends=True)
    (folder / "again.jsonl").write_text("".join(again[:50] + [line.replace('"}', ' more"}') for line in again[50:100]]))
    return folder


@pytest.fixture
def bucket(monkeypatch):
    """`s3://bucket` on moto, and the variables that lead to it, which are this process's too."""
    command = [sys.executable, ROOT / "tests/remote/servers/serve_s3.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        variables = {
            "AWS_ENDPOINT_URL": f"http://{server.stdout.readline().strip()}",
            "AWS_ACCESS_KEY_ID": "dummy-key-id",
            "AWS_SECRET_ACCESS_KEY": "dummy-secret-key",
            "AWS_CONFIG_FILE": os.devnull,
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        yield boto3.Session().resource("s3", "us-east-1").create_bucket(Bucket="bucket"), variables


def ray_processes():
    return psutil.Process().children(recursive=True)


def is_writing(process, out):
    names = (str(link.readlink()) for link in Path(f"/proc/{process.pid}/fd").iterdir())
    return any(name.startswith(str(out)) and name.endswith(".tmp") for name in names)


@contextlib.contextmanager
def workers_killed(out, most):
    """Kills this test's Ray workers while they have a file of `out` half written. Yields their process ids."""
    killed, done = [], threading.Event()

    def hunt():
        while len(killed) < most and not done.is_set():
            for process in ray_processes():
                with contextlib.suppress(psutil.Error, OSError):
                    if len(killed) < most and is_writing(process, out):
                        process.suspend()
                        try:
                            if is_writing(process, out):
                                process.kill()
                                killed.append(process.pid)
                                process.wait(60)
                        finally:
                            process.resume()

    hunter = threading.Thread(target=hunt)
    hunter.start()
    try:
        yield killed
    finally:
        done.set()
        hunter.join()


def test_prepare_writes_the_bytes_of_one_process(cluster, pages, tmp_path):
    rust("prepare", pages, out=tmp_path / "alone", shard_size="64K")
    store = cluster.prepare(pages, tmp_path / "ray", shard_size="64K")
    assert store.info["shards"] > cluster.LEAST_SHARES
    assert files(tmp_path / "ray") == files(tmp_path / "alone")
    with pytest.raises(ValueError, match="already holds a store"):
        cluster.prepare(pages, tmp_path / "ray", shard_size="64K")
    cluster.prepare(pages, tmp_path / "ray", shard_size="64K", shares=2, overwrite=True)
    assert files(tmp_path / "ray") == files(tmp_path / "alone")

    with workers_killed(tmp_path / "killed", 2) as killed:
        cluster.prepare(pages, tmp_path / "killed", shard_size="64K", shares=3)
    assert killed
    assert files(tmp_path / "killed") == files(tmp_path / "alone")


def test_curate_finds_copies_across_tasks_and_writes_the_bytes_of_one_process(cluster, pages, tmp_path):
    settings = {"stages": ["normalize", "exact-dedup", "fuzzy-dedup", "pii"], "shard_size": "256K"}
    rust("curate", pages, out=tmp_path / "alone", stages=",".join(settings["stages"]), shard_size="256K")
    report = cluster.curate(pages, tmp_path / "ray", shares=5, **settings)
    dropped = {stage["stage"]: stage["dropped"] for stage in report["stages"]}
    assert dropped["exact-dedup"] == 50
    assert 45 <= dropped["fuzzy-dedup"] <= 50
    assert files(tmp_path / "ray") == files(tmp_path / "alone")
    with pytest.raises(ValueError, match="already holds curated documents"):
        cluster.curate(pages, tmp_path / "ray", **settings)

    with workers_killed(tmp_path / "killed", 2) as killed:
        assert cluster.curate(pages, tmp_path / "killed", shares=3, **settings) == report
    assert killed
    assert files(tmp_path / "killed") == files(tmp_path / "alone")

    stage = tokenloom.CustomStage(lambda records: [len(record["text"]) % 9 > 0 for record in records], version="1")
    shared = cluster.curate(pages, tmp_path / "shared", stages=[stage], shard_size="1M", shares=2)
    assert shared == tokenloom.curate(pages, tmp_path / "here", stages=[stage], shard_size="1M")
    assert shared["dropped"]


def test_a_bucket_is_all_that_the_nodes_share(cluster, pages, bucket, tmp_path):
    bucket, variables = bucket
    for name, contents in files(pages).items():
        bucket.put_object(Key=f"pages/{name}", Body=contents)
    settings = {"shard_size": "1M", "shares": 3, "options": {"runtime_env": {"env_vars": variables}}}
    report = cluster.curate("s3://bucket/pages", "s3://bucket/clean", stages=["normalize"], **settings)
    store = cluster.prepare("s3://bucket/clean", "s3://bucket/store", **settings)
    assert len(store) == report["kept"] and store.info["shards"] > 3

    rust("curate", pages, out=tmp_path / "clean", stages="normalize", shard_size="1M")
    rust("prepare", tmp_path / "clean", out=tmp_path / "store", shard_size="1M")
    uploaded = {
        file.key: file.get()["Body"].read() for file in bucket.objects.all() if not file.key.startswith("pages")
    }
    assert uploaded == files(tmp_path)
    with pytest.raises(ValueError, match="already holds a store"):
        cluster.prepare("s3://bucket/clean", "s3://bucket/store", **settings)


def test_an_error_on_a_worker_is_raised_as_it_would_be_here(cluster, tmp_path):
    bad = write_records(tmp_path / "bad.jsonl", [{"text": "fine"}, {"body": 1}])
    with pytest.raises(ValueError) as here:
        tokenloom.prepare(bad, tmp_path / "here")
    with pytest.raises(ValueError) as there:
        cluster.prepare(bad, tmp_path / "there")
    assert str(there.value) == str(here.value)
    with pytest.raises(FileNotFoundError, match="every node shares"):
        cluster._run_share(tokenloom.__version__, "Prepare", {"out": str(tmp_path / "elsewhere")}, False, (0, 0, 1))


def test_the_cluster_page(cluster, pages, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ray.init", lambda address: None)  # "auto" might find another cluster than the fixture's.
    Path("crawl").symlink_to(pages)
    tokenloom.prepare(pages, "corpus.store")
    exec(blocks("cluster.md", "python"), {})


def test_ray_keeps_to_loopback(cluster):
    connections = []
    for process in ray_processes():
        with contextlib.suppress(psutil.NoSuchProcess):  # Ray ends idle workers at any time.
            connections += process.net_connections()
    ends = [end for connection in connections for end in (connection.laddr, connection.raddr) if end]
    addresses = {ipaddress.ip_address(end.ip.removeprefix("::ffff:")) for end in ends}
    assert addresses
    assert all(address.is_loopback for address in addresses), addresses
