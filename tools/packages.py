"""The cached Python environment, filled from the pinned lists in `requirements/`."""

import fcntl
import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

from tools import libtorch
from tools.shell import SetupError, cache, output, run, say

REQUIREMENTS = Path(__file__).parent / "requirements"
SIZES_MB = {"run": 100, "newest": 100, "wheel": 30, "test": 600, "bench": 700, "streaming": 900, "tokenizers": 100}
TORCH_SIZE = "a download of about 3 GB and 5 GB on disk on Linux, where it brings CUDA's libraries"

_LIST_INSTALLED = """
import importlib.metadata as m, sys
for name in sys.argv[1:]:
    try: print(name, m.version(name).partition('+')[0])
    except m.PackageNotFoundError: pass
"""
_FIND_TORCH = "import importlib.util as u; s = u.find_spec('torch'); print(s and s.origin or '')"


def python(venv: str = "venv") -> Path:
    return cache() / venv / "bin/python"


def pins(group: str) -> dict[str, str]:
    """The version of each package in `requirements/GROUP.txt`."""
    lines = (line.partition("#")[0].strip() for line in (REQUIREMENTS / f"{group}.txt").read_text().splitlines())
    return {name: version for name, _, version in (line.partition("==") for line in lines) if version}


def torch_version() -> str:
    return pins("run")["torch"]


def torch_folder(interpreter: Path) -> Path | None:
    """Where `interpreter` would import PyTorch from."""
    origin = output(interpreter, "-c", _FIND_TORCH).strip()
    return Path(origin).parent if origin else None


def install(*groups: str, venv: str = "venv") -> None:
    """Makes the environment hold `groups`. With nothing missing, it uses no network."""
    cache().mkdir(parents=True, exist_ok=True)
    with (cache() / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (python(venv).exists() and python(venv).with_name("pip").exists()):
            _create(venv)
        for group in groups:
            _install(group, venv)


def _create(venv: str) -> None:
    folder = cache() / venv
    if not (importlib.util.find_spec("venv") and importlib.util.find_spec("ensurepip")):
        raise SetupError(
            f"{sys.executable} cannot make a virtual environment: its venv or ensurepip module is missing. "
            "On Debian and Ubuntu, run `apt install python3-venv`."
        )
    run(sys.executable, "-m", "venv", folder)
    found = torch_folder(Path(sys.executable))
    if found and libtorch.version(found) == torch_version():
        say(f"reusing PyTorch {torch_version()} from {found}")
        site = output(python(venv), "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip()
        (Path(site) / "reused-pytorch.pth").write_text(f"{found.parent}\n")


def _install(group: str, venv: str) -> None:
    wanted = pins(group)
    installed = dict(line.split() for line in output(python(venv), "-c", _LIST_INSTALLED, *wanted).splitlines())
    missing = [name for name, version in wanted.items() if installed.get(name) != version]
    if not missing:
        return
    size = TORCH_SIZE if "torch" in missing else f"at most about {SIZES_MB[group]} MB on disk"
    say(f"installing {', '.join(f'{name} {wanted[name]}' for name in missing)} in {cache() / venv}: {size}")
    try:
        # Python compiles the few modules that are used as it first imports them.
        flags = ("--disable-pip-version-check", "--no-compile")
        run(python(venv), "-m", "pip", "install", *flags, "-r", REQUIREMENTS / f"{group}.txt")
    except subprocess.CalledProcessError:
        free_gb = shutil.disk_usage(cache()).free / 1e9
        raise SetupError(
            f"pip failed, for the reason above. {cache()} has {free_gb:.1f} GB free; XDG_CACHE_HOME moves it, "
            "and PIP_INDEX_URL names a mirror. Run the same command again to go on."
        ) from None
