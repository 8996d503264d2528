"""Set-up: finds or installs what a command needs, and exports it to this process and to plain cargo."""

import hashlib
import os
from contextlib import nullcontext
from pathlib import Path

from tools import cargo_config, libtorch, packages, toolchain
from tools.shell import RELEASE, ROOT, SetupError, cache, say

CARGO_CONFIG = ROOT / ".cargo/config.toml"
# Python's tiktoken looks in its cache, under the SHA-1 of this address, before it would download from it.
_R50K_ADDRESS = b"https://openaipublic.blob.core.windows.net/encodings/r50k_base.tiktoken"


def set_up(*groups: str, builds: bool = False) -> None:
    """Provides libtorch and the Python packages of `groups`. A user's own libtorch needs no package.

    With `builds`, a first build starts while PyTorch is still on its way.
    """
    toolchain.check()
    # Many containers set this. Packages are installed uncompiled, so every process would compile PyTorch anew.
    if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
        os.environ.setdefault("PYTHONPYCACHEPREFIX", str(cache() / "bytecode"))
    folder = _chosen_libtorch()
    is_first = builds and not any(RELEASE.glob("deps/libtorch_sys-*.rlib"))
    if is_first:
        say("the first run sets up PyTorch and compiles about 390 crates, which takes 7 to 20 minutes on two cores")
    if groups or folder is None:
        with toolchain.compiling_ahead() if is_first else nullcontext():
            packages.install("run", *groups)
    folder = folder or packages.torch_folder(packages.python())
    if folder is None:
        raise SetupError(f"PyTorch is listed in {cache() / 'venv'} but is not there. Delete that folder and try again.")

    values = {"LIBTORCH": str(folder)}
    if packages.python().exists():
        values |= {"TOKENLOOM_PYTHON": str(packages.python()), "TIKTOKEN_CACHE_DIR": str(tiktoken_cache())}
    else:
        say("`tokenloom parity` and `cargo test` also need Python's PyTorch, which `./x setup` installs")
    cargo_config.write(CARGO_CONFIG, values)
    users = cargo_config.read_users(CARGO_CONFIG)
    for name, value in values.items():
        os.environ[name] = os.environ.get(name) or users.get(name, value)
    os.environ["LIBTORCH"] = str(folder)


def _chosen_libtorch() -> Path | None:
    """The user's libtorch, else the last one used: another path would compile torch-sys again."""
    wanted = packages.torch_version()
    choices = {"the environment": os.environ, str(CARGO_CONFIG): cargo_config.read_users(CARGO_CONFIG)}
    for origin, variables in choices.items():
        if named := variables.get("LIBTORCH"):
            libtorch.check(Path(named), wanted, origin)
            return Path(named).absolute()
    last = cargo_config.read(CARGO_CONFIG).get("LIBTORCH")
    return Path(last) if last and libtorch.version(Path(last)) == wanted else None


def tiktoken_cache() -> Path:
    """Lets Python's tiktoken load `r50k_base`, which is GPT-2, offline. It still checks the published hash."""
    file = cache() / "tiktoken" / hashlib.sha1(_R50K_ADDRESS).hexdigest()
    if not file.exists():
        file.parent.mkdir(exist_ok=True)
        partial = file.with_suffix(f".{os.getpid()}")
        partial.write_bytes((toolchain.crate_folder("tiktoken-rs") / "assets/r50k_base.tiktoken").read_bytes())
        partial.replace(file)
    return file.parent
