"""What ./x tells a user whose machine is not ready, and what it does to their files."""

import io
import os
import shutil
import subprocess
import sys
import tomllib

import pytest

from tools import cargo_config, libtorch, packages, skips
from tools.shell import ROOT, SetupError


@pytest.fixture
def x(tmp_path):
    """Runs a copy of ./x with an empty cache, no package index, and stand-ins for cargo and c++."""
    checkout = tmp_path / "checkout"
    shutil.copytree(ROOT / "tools", checkout / "tools")
    for name in ("x", "Cargo.toml"):
        shutil.copy(ROOT / name, checkout)
    program(tmp_path / "bin/cargo", "echo cargo 1.999.0")
    program(tmp_path / "bin/c++", "")

    def run(*arguments, **variables):
        env = {"PATH": tmp_path / "bin", "XDG_CACHE_HOME": tmp_path / "cache", "PIP_NO_INDEX": "1", **variables}
        return subprocess.run([sys.executable, checkout / "x", *arguments], env=env, capture_output=True, text=True)

    return run


def program(path, script):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def fake_libtorch(folder, version):
    (folder / "lib").mkdir(parents=True)
    (folder / "lib/libtorch.so").touch()
    (folder / "build-version").write_text(f"{version}+cpu\n")
    return folder


def assert_refused(result, *phrases):
    assert result.returncode == 2, result.stderr
    assert "Traceback" not in result.stderr
    for phrase in phrases:
        assert phrase in result.stderr


@pytest.mark.parametrize(("missing", "advice"), [("cargo", "rustup.rs"), ("c++", "apt install g++")])
def test_a_missing_compiler_is_named_before_anything_is_fetched(x, tmp_path, missing, advice):
    (tmp_path / "bin" / missing).unlink()
    assert_refused(x("run"), missing, advice)
    assert not (tmp_path / "cache").exists()


def test_an_old_rust_is_refused(x, tmp_path):
    program(tmp_path / "bin/cargo", "echo cargo 1.9.0")
    assert_refused(x("build"), "found 1.9.0", "rustup update")


def test_another_libtorch_is_refused_with_both_versions(x, tmp_path):
    result = x("build", LIBTORCH=fake_libtorch(tmp_path / "old", "2.4.1"))
    assert_refused(result, "2.4.1", packages.torch_version())


def test_a_folder_without_libtorch_is_refused(x, tmp_path):
    assert_refused(x("build", LIBTORCH=tmp_path), "holds no libtorch")


def test_an_unknown_command_gets_the_usage(x):
    assert_refused(x("biuld"), "`biuld`", "usage")


def test_a_users_libtorch_is_used_and_remembered_and_nothing_is_installed(x, tmp_path):
    own = fake_libtorch(tmp_path / "own", packages.torch_version())
    program(tmp_path / "bin/cargo", 'echo cargo 1.999.0 "built on $LIBTORCH"')
    for variables in ({"LIBTORCH": own}, {}):
        result = x("build", **variables)
        assert result.returncode == 0, result.stderr
        assert f"built on {own}" in result.stderr
    assert not (tmp_path / "cache").exists()


def test_the_pytorch_of_the_python_that_runs_x_is_reused(x, tmp_path):
    (tmp_path / "r/assets").mkdir(parents=True)
    (tmp_path / "r/assets/r50k_base.tiktoken").touch()
    metadata = f'{{"packages": [{{"name": "tiktoken-rs", "manifest_path": "{tmp_path}/r/Cargo.toml"}}]}}'
    program(tmp_path / "bin/cargo", f"[ $1 = metadata ] && echo '{metadata}' || echo cargo 1.999.0")
    result = x("build")
    assert result.returncode == 0, result.stderr
    recorded = cargo_config.read(tmp_path / "checkout/.cargo/config.toml")
    assert recorded["LIBTORCH"] == str(packages.torch_folder(sys.executable))
    assert not list((tmp_path / "cache").glob("**/site-packages/torch"))


def test_a_python_without_ensurepip_is_explained(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setitem(sys.modules, "ensurepip", None)
    with pytest.raises(SetupError, match="apt install python3-venv"):
        packages.install()


def test_the_version_of_a_real_pytorch_is_read():
    assert libtorch.version(packages.torch_folder(sys.executable)) == packages.torch_version()


@pytest.mark.parametrize(
    "own",
    ["", "[build]\njobs = 1", '# mine\n[env] # here\nA = "mine"\n[build]\njobs = 1\n', '[env]\nA = { value = "m" }\n'],
)
def test_a_users_cargo_config_is_kept(tmp_path, own):
    path = tmp_path / "config.toml"
    path.write_text(own)
    cargo_config.write(path, {"A": "first", "B": "first"})
    cargo_config.write(path, {"A": "second", "B": 'a "quoted" \\ 路径'})
    before, after = tomllib.loads(own), tomllib.loads(path.read_text())
    assert after == before | {"env": {"A": "second", "B": 'a "quoted" \\ 路径'} | before.get("env", {})}
    assert set(own.splitlines()) <= set(path.read_text().splitlines())


def test_a_cargo_config_that_cannot_be_added_to_is_left_alone(tmp_path, capsys):
    path = tmp_path / "config.toml"
    path.write_text('env = { A = "mine" }\n')
    cargo_config.write(path, {"B": os.sep})
    assert path.read_text() == 'env = { A = "mine" }\n'
    assert 'B = "/"' in capsys.readouterr().err


def test_skips_are_found_and_failures_are_shown():
    log = "test a ... ok\nsuccesses:\n---- a stdout ----\nskipped: no data\nfailures:\nboom\ntest result: FAILED\n"
    shown = io.StringIO()
    assert skips.relay(io.StringIO(log), shown) == ["no data"]
    assert shown.getvalue() == "test a ... ok\nfailures:\nboom\ntest result: FAILED\n"
