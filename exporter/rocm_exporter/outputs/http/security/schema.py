"""The format of Prometheus's web config file. What we cannot honour of it is refused by name."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, field

from rocm_exporter.settings import Section

MAX_COST = 16  # a check then takes seconds
# bcrypt refuses a salt whose last character has bits to spare.
_HASH = re.compile(r"\$2[abxy]\$([0-9]{2})\$[./A-Za-z0-9]{21}[.Oeu][./A-Za-z0-9]{31}")
_UNIT_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_DURATION_PART = rf"([0-9]{{1,12}}(?:\.[0-9]+)?)({'|'.join(_UNIT_SECONDS)})"
# Each header that may be set, and the values that it may have.
_HEADERS = {
    "Content-Security-Policy": "[ -~]+",
    "Strict-Transport-Security": "[ -~]+",
    "X-XSS-Protection": "[ -~]+",
    "X-Frame-Options": "(?i:deny|sameorigin)",
    "X-Content-Type-Options": "nosniff",
}
# YAML 1.1, which Prometheus reads, has several words for each.
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def is_true(key: str, word: str) -> bool:
    if word.lower() not in _BOOLEANS:
        raise ValueError(f"{key}: expected true or false")
    return _BOOLEANS[word.lower()]


class Tls(Section, frozen=True, kw_only=True):
    cert: str = ""
    key: str = ""
    client_ca: str = ""
    cert_file: str = ""
    key_file: str = ""
    client_ca_file: str = ""
    client_auth_type: Literal[
        "",
        "NoClientCert",
        "RequestClientCert",
        "RequireAnyClientCert",
        "RequireClientCert",
        "VerifyClientCertIfGiven",
        "RequireAndVerifyClientCert",
    ] = ""
    client_allowed_sans: tuple[str, ...] = ()
    min_version: Literal["TLS10", "TLS11", "TLS12", "TLS13"] = "TLS12"
    max_version: Literal["TLS10", "TLS11", "TLS12", "TLS13"] = "TLS13"
    cipher_suites: tuple[str, ...] = ()
    prefer_server_cipher_suites: str = "true"
    curve_preferences: tuple[Literal["CurveP256", "CurveP384", "CurveP521", "X25519"], ...] = ()

    @property
    def needs_client_cert(self) -> bool:
        required = self.client_auth_type == "RequireAndVerifyClientCert"
        return required or bool(self.client_allowed_sans)


class Http(Section, frozen=True, kw_only=True):
    http2: str = "false"
    headers: Mapping[str, Any] = {}

    def __post_init__(self) -> None:
        if is_true("http2", self.http2):
            raise ValueError("http2: cannot be honoured: this server speaks HTTP/1.1")
        for name, value in self.headers.items():
            if name not in _HEADERS:
                raise ValueError(f"headers: {name!r:.60} is not one that may be set")
            if not isinstance(value, str) or not re.fullmatch(_HEADERS[name], value.strip()):
                raise ValueError(f"headers: {name} cannot have that value")


class RateLimit(Section, frozen=True, kw_only=True):
    interval: str = "0"
    burst: Annotated[int, Meta(ge=0, le=10**9)] = 0

    def __post_init__(self) -> None:
        if not re.fullmatch(f"0|(?:{_DURATION_PART})+", self.interval):
            raise ValueError("interval: expected a duration like 100ms or 1s")
        if self.seconds and not self.burst:
            raise ValueError("burst: must be at least 1, or every request would be refused")

    @property
    def seconds(self) -> float:
        parts = re.findall(_DURATION_PART, self.interval)
        return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in parts)


class WebConfig(Section, frozen=True, kw_only=True):
    tls_server_config: Tls = Tls()
    http_server_config: Http = Http()
    # Checked below, since an error about its type would quote a password.
    basic_auth_users: Any = field(default_factory=dict)
    rate_limit: RateLimit = RateLimit()

    def __post_init__(self) -> None:
        if not isinstance(self.basic_auth_users, dict):
            raise ValueError("basic_auth_users: expected lines of `user: hash`")
        for position, (user, hashed) in enumerate(self.basic_auth_users.items(), 1):
            if not user or ":" in user:
                raise ValueError(f"basic_auth_users: name {position} is empty or has a colon")
            parts = isinstance(hashed, str) and _HASH.fullmatch(hashed)
            if not parts or not 4 <= int(parts[1]) <= MAX_COST:
                raise ValueError(
                    f"basic_auth_users: {user!r:.60} needs a bcrypt hash, of cost 4 to {MAX_COST}"
                )
