"""Resiliparse's main content. Run as a program, it times only the extraction of a WARC file's decoded pages."""

import json
import sys
import time
from pathlib import Path

from fastwarc.warc import ArchiveIterator
from resiliparse.extract.html2text import extract_plain_text
from resiliparse.parse.encoding import bytes_to_str, detect_encoding


def decoded(page: bytes) -> str:
    try:
        return page.decode()
    except UnicodeDecodeError:
        return str(bytes_to_str(page, detect_encoding(page) or "utf-8"))


def main_text(html: str) -> str:
    """Without the bullets and alternative texts that it would add, it is nearer to trafilatura."""
    return str(extract_plain_text(html, main_content=True, alt_texts=False, list_bullets=False))


def main(source: str) -> None:
    with Path(source).open("rb") as file:
        pages = [decoded(record.reader.read()) for record in ArchiveIterator(file)]
    start = time.perf_counter()
    for page in pages:
        main_text(page)
    print(json.dumps({"seconds": time.perf_counter() - start}))


if __name__ == "__main__":
    main(*sys.argv[1:])
