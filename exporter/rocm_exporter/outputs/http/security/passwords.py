"""Checks basic auth against bcrypt hashes, on one thread, and remembers the answers."""

import asyncio
import base64
import hmac
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from weakref import WeakValueDictionary

import bcrypt

BCRYPT_BYTES = 72  # the rest of a password never counted, and bcrypt 5 raises if it is there
REMEMBERED = 1024


class Passwords:
    """Owns the thread that runs bcrypt, and the answers that it has given."""

    def __init__(self) -> None:
        self._secret = os.urandom(32)  # so that what is remembered is no help to a guesser
        # Apart, so that wrong guesses never push a right one out. They are ordered sets.
        self._answers: dict[bool, dict[bytes, None]] = {True: {}, False: {}}
        self._lanes: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()
        self._thread = ThreadPoolExecutor(1, "bcrypt")

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    async def accepts(self, users: Mapping[str, str], authorization: str, peer: str | None) -> bool:
        scheme, _, token = authorization.partition(" ")
        try:
            name, colon, password = base64.b64decode(token.strip(), validate=True).partition(b":")
            user = name.decode()
        except ValueError:
            return False
        if scheme.lower() != "basic" or not colon:
            return False
        # An unknown user costs a hash too, or the time would tell which names exist.
        known = user in users
        hashed = (users[user] if known else next(iter(users.values()))).encode()
        password = password[:BCRYPT_BYTES]
        key = hmac.digest(
            self._secret, b":".join((hashed, b"%d" % known, name, password)), "sha256"
        )
        if (matches := self._recall(key)) is None:
            # Each lane has one check in the thread's queue at most, so lanes take turns.
            async with self._lanes.setdefault((peer, known and user), asyncio.Lock()):
                if (matches := self._recall(key)) is None:
                    matches = await asyncio.wrap_future(
                        self._thread.submit(self._check, key, password, hashed, known)
                    )
        return matches

    def _recall(self, key: bytes) -> bool | None:
        return next((answer for answer, keys in self._answers.items() if key in keys), None)

    def _check(self, key: bytes, password: bytes, hashed: bytes, known: bool) -> bool:
        """It remembers even if the client has given up waiting, whose next try is then quick."""
        matches = bcrypt.checkpw(password, hashed) and known
        keys = self._answers[matches]
        keys[key] = None
        if len(keys) > REMEMBERED:
            del keys[next(iter(keys))]
        return matches
