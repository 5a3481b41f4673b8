"""The standard OTEL_* variables, read as OpenTelemetry's specification says."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote

from yarl import URL

from rocm_exporter._helpers.text import one_line
from rocm_exporter._helpers.tls_files import client_context
from rocm_exporter._helpers.urls import with_brackets
from rocm_exporter.settings import DAY, SettingsError

log = logging.getLogger(__name__)

GRPC, PROTOBUF, JSON = "grpc", "http/protobuf", "http/json"
PATH = "/v1/metrics"
MAX_MESSAGE_LENGTH = 300


@dataclass(frozen=True, kw_only=True)
class OtlpConfig:
    url: URL  # for gRPC too, where only its scheme, host and port count
    protocol: str
    headers: Mapping[str, str] = field(repr=False)
    gzip: bool
    timeout: float  # seconds, for one request
    interval: float  # seconds
    delta: bool
    ca_file: str | None
    cert_file: str | None
    key_file: str | None

    @property
    def tls_files(self) -> tuple[str | None, str | None, str | None]:
        return self.ca_file, self.cert_file, self.key_file

    def loggable(self, text: str) -> str:
        """A receiver may quote a credential back, with or without the `Bearer` before it."""
        values = [*self.headers.values(), *self.url.query.values(), self.url.raw_query_string]
        secrets = {word for value in values for word in value.split()}
        for secret in sorted(secrets, key=len, reverse=True):
            alone = rf"(?<!\w){re.escape(secret)}(?!\w)"  # a tenant id of 1 must not spoil `401`
            text = re.sub(alone if len(secret) < 4 else re.escape(secret), "***", text)
        return one_line(text[:MAX_MESSAGE_LENGTH])


def read_config(endpoint: str | None, environ: Mapping[str, str]) -> OtlpConfig | None:
    """`endpoint` is our own setting, which beats the variables. None if they turn pushing off."""
    variables = _Variables(environ)
    exporters = variables.text("OTEL_METRICS_EXPORTER") or "otlp"
    if variables.is_true("OTEL_SDK_DISABLED") or "otlp" not in re.findall(
        r"\w+", exporters.lower()
    ):
        log.info("not pushing OTLP: OTEL_SDK_DISABLED or OTEL_METRICS_EXPORTER says not to")
        return None
    otlp = variables.otlp_name
    protocol = variables.choice(otlp("PROTOCOL"), PROTOBUF, JSON, GRPC)
    temporality = variables.choice(
        otlp("TEMPORALITY_PREFERENCE"), "cumulative", "delta", "lowmemory"
    )
    config = OtlpConfig(
        url=_url(endpoint, protocol, variables),
        protocol=protocol,
        headers=_headers(otlp("HEADERS"), variables.text(otlp("HEADERS"))),
        gzip=variables.choice(otlp("COMPRESSION"), "none", "gzip") == "gzip",
        timeout=min(  # 0 means no limit
            variables.seconds(otlp("TIMEOUT"), 10) or DAY,
            variables.seconds("OTEL_METRIC_EXPORT_TIMEOUT", 30) or DAY,
        ),
        interval=variables.seconds("OTEL_METRIC_EXPORT_INTERVAL", 60, least_millis=1),
        delta=temporality == "delta",  # lowmemory leaves observed counters, as ours are, cumulative
        ca_file=variables.text(otlp("CERTIFICATE")) or None,
        cert_file=variables.text(otlp("CLIENT_CERTIFICATE")) or None,
        key_file=variables.text(otlp("CLIENT_KEY")) or None,
    )
    if config.key_file and not config.cert_file:
        raise SettingsError(f"{otlp('CLIENT_KEY')} needs {otlp('CLIENT_CERTIFICATE')}")
    if config.url.scheme == "https":
        try:
            client_context(*config.tls_files)
        except ValueError as error:
            raise SettingsError(f"OTLP certificates: {error}") from None
    return config


class _Variables:
    """An empty variable is unset. One that makes no sense gets a warning, and its default."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ

    def text(self, name: str) -> str:
        return self._environ.get(name, "").strip()

    def otlp_name(self, suffix: str) -> str:
        """The variable for metrics beats the one for every signal."""
        own = f"OTEL_EXPORTER_OTLP_METRICS_{suffix}"
        return own if self.text(own) else f"OTEL_EXPORTER_OTLP_{suffix}"

    def choice(self, name: str, default: str, *others: str) -> str:
        value = self.text(name).lower() or default
        if value in (default, *others):
            return value
        log.warning("%s is not one of %s; using %s", name, ", ".join((default, *others)), default)
        return default

    def is_true(self, name: str) -> bool:
        return self.choice(name, "false", "true") == "true"

    def seconds(self, name: str, default: int, least_millis: int = 0) -> float:
        if not (value := self.text(name)):
            return default
        if re.fullmatch(r"[0-9]{1,10}", value) and int(value) >= least_millis:
            return int(value) / 1000
        log.warning("%s is not a number of milliseconds; using %d", name, default * 1000)
        return default


def _url(endpoint: str | None, protocol: str, variables: _Variables) -> URL:
    name = "otlp_endpoint" if endpoint else variables.otlp_name("ENDPOINT")
    text = endpoint or variables.text(name)
    if protocol == GRPC and "://" not in text:
        insecure = variables.is_true(variables.otlp_name("INSECURE"))
        text = f"{'http' if insecure else 'https'}://{text}"
    try:
        url = URL(with_brackets(text))
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise SettingsError(f"{name}: expected a URL like http://HOST:4318")
    if url.user or url.password:
        raise SettingsError(f"{name}: give credentials in OTEL_EXPORTER_OTLP_HEADERS")
    if protocol == GRPC:
        return url.origin()
    if "METRICS" in name or (endpoint and url.path.endswith(PATH)):
        return url
    return url.with_path(url.raw_path.rstrip("/") + PATH, encoded=True, keep_query=True)


def _headers(name: str, text: str) -> dict[str, str]:
    """The SDK's parser logs an entry that it cannot read, secret and all, and goes on."""
    headers = {}
    for position, entry in enumerate(text.split(","), 1):
        if entry.strip():
            key, equals, value = (unquote(part).strip() for part in entry.partition("="))
            if not (
                equals and re.fullmatch(r"[A-Za-z0-9_.-]+", key) and re.fullmatch("[ -~]*", value)
            ):
                raise SettingsError(f"{name}: entry {position} is not NAME=VALUE in plain ASCII")
            if key.lower() in headers:
                raise SettingsError(f"{name}: entry {position} repeats the name of an earlier one")
            headers[key.lower()] = value
    return headers
