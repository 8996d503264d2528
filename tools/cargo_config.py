"""The `[env]` table of `.cargo/config.toml`, through which plain cargo finds what `./x` set up.

The file may be the user's own. Only lines that end in `MARK` are ever changed or removed.
"""

import json
import re
import tomllib
from pathlib import Path

from tools.shell import SetupError, say

MARK = "# set by ./x"


def _env(text: str, path: Path) -> dict[str, str]:
    try:
        table = tomllib.loads(text).get("env", {})
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"{path} is not valid TOML: {error}. Mend it or delete it.") from None
    values = {}
    for name, entry in table.items():
        if isinstance(entry, str):
            values[name] = entry
        else:
            values[name] = str(path.parent.parent / entry["value"]) if entry.get("relative") else entry["value"]
    return values


def _text(path: Path) -> str:
    return path.read_text() if path.exists() else ""


def _unmarked(text: str) -> str:
    return "".join(f"{line}\n" for line in text.splitlines() if not line.endswith(MARK))


def read(path: Path) -> dict[str, str]:
    """Every variable, whoever set it."""
    return _env(_text(path), path)


def read_users(path: Path) -> dict[str, str]:
    """The variables that the user set."""
    return _env(_unmarked(_text(path)), path)


def write(path: Path, values: dict[str, str]) -> None:
    """Records those of `values` that the user has not set."""
    users = read_users(path)
    ours = {name: value for name, value in values.items() if name not in users}
    lines = "".join(f"{name} = {json.dumps(value, ensure_ascii=False)} {MARK}\n" for name, value in ours.items())
    text = _unmarked(_text(path))
    if header := re.search(r"^\s*\[env\].*\n", text, re.MULTILINE):
        text = text[: header.end()] + lines + text[header.end() :]
    elif ours:
        text += f"[env]\n{lines}"
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        say(f"{path} has no [env] header to add to. For plain cargo to work, put these in its env table:\n{lines}")
        return
    if text != _text(path):
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        say(f"recorded {', '.join(ours)} in {path}, so that plain cargo works")
