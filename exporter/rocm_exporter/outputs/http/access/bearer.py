"""Checks a request's token against the one in `token_file`."""

import base64
import hashlib
import hmac
import logging

from rocm_exporter._helpers.token_file import read_token
from rocm_exporter.settings import SettingsError

log = logging.getLogger(__name__)


class BearerToken:
    """It reads the file at each check, so that a new token applies at once."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._problem = ""  # the last one that was logged
        try:
            read_token(path)
        except ValueError as error:
            raise SettingsError(f"token_file: {error}") from None

    def accepts(self, authorization: str) -> bool:
        given = _token_in(authorization)
        if not given:
            return False
        try:
            token = read_token(self._path).encode()
        except ValueError as error:  # whoever empties the file wants the old token to stop working
            if str(error) != self._problem:
                log.warning("no token is accepted for now: token_file: %s", error)
            self._problem = str(error)
            return False
        self._problem = ""
        # Of digests, or the time would tell the token's length.
        return hmac.compare_digest(hashlib.sha256(given).digest(), hashlib.sha256(token).digest())


def is_bearer(authorization: str) -> bool:
    return authorization.partition(" ")[0].lower() == "bearer"


def _token_in(authorization: str) -> bytes:
    """A browser can send it only as a password, with any user name."""
    scheme, _, value = authorization.partition(" ")
    if is_bearer(authorization):
        return value.strip().encode(errors="replace")
    try:
        pair = base64.b64decode(value.strip(), validate=True) if scheme.lower() == "basic" else b""
    except ValueError:
        return b""
    return pair.partition(b":")[2]
