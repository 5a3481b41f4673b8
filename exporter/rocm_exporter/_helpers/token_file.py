"""Reads a bearer token from a file, for a server and for its clients."""

import os
import re

MAX_BYTES = 4096


def read_token(path: str) -> str:
    """Raises ValueError, which names the file and never quotes it."""
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe would block, or be read once
        raise ValueError(f"{path}: not a regular file")
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise ValueError(f"{path}: larger than {MAX_BYTES} bytes")
    token = content.decode("utf-8-sig", "replace").strip()
    if not token:
        raise ValueError(f"{path}: the file is empty")
    if not re.fullmatch("[!-~]+", token):
        raise ValueError(f"{path}: expected one word of ASCII, as from `openssl rand -hex 32`")
    return token
