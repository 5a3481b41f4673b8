"""OTLP over HTTP, as protobuf or JSON."""

import asyncio
import contextlib
import time
import urllib.request
from email.utils import parsedate_to_datetime

import aiohttp
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from isal import igzip
from yarl import URL

from rocm_exporter._helpers.tls_files import client_context
from rocm_exporter.outputs.otlp.config import JSON
from rocm_exporter.outputs.otlp.transport import (
    MAX_ANSWER_BYTES,
    USER_AGENT,
    ExportRequest,
    ExportResponse,
    PushError,
    Transport,
)

RETRIED_STATUSES = (429, 502, 503, 504)
MAX_ERROR_BYTES = 1 << 16
ERROR_SECONDS = 2  # for the text of a refusal


class HttpTransport(Transport):
    def serialize(self, request: ExportRequest) -> bytes:
        if self.config.protocol == JSON:
            text = json_format.MessageToJson(request, indent=None, use_integers_for_enums=True)
            return text.encode()
        return request.SerializeToString()

    def compress(self, body: bytes) -> bytes:
        return igzip.compress(body, compresslevel=1) if self.config.gzip else body

    async def send(self, body: bytes) -> ExportResponse:
        try:
            return await self._post(body)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise PushError("no connection", str(error), retry_after=0) from None

    async def _post(self, body: bytes) -> ExportResponse:
        config = self.config
        kind = "application/json" if config.protocol == JSON else "application/x-protobuf"
        headers = {"user-agent": USER_AGENT, **config.headers, "content-type": kind}
        if config.gzip:
            headers["content-encoding"] = "gzip"
        secure = config.url.scheme == "https"  # the files are read anew, since they are rotated
        tls = await asyncio.to_thread(client_context, *config.tls_files) if secure else True
        async with (
            aiohttp.ClientSession(
                timeout=aiohttp.ClientTimeout(), proxy=_proxy(config.url)
            ) as session,
            session.post(
                config.url, data=body, headers=headers, ssl=tls, allow_redirects=False
            ) as answer,
        ):
            if not 200 <= answer.status < 300:
                retried = answer.status in RETRIED_STATUSES
                wait = _seconds(answer.headers.get("Retry-After", "")) if retried else None
                raise PushError(f"HTTP {answer.status}", await _why(answer), retry_after=wait)
            try:
                await answer.content.readexactly(MAX_ANSWER_BYTES + 1)
            except asyncio.IncompleteReadError as whole:
                return _response(whole.partial, answer.content_type)
        raise PushError(f"an answer of over {MAX_ANSWER_BYTES >> 20} MiB")


def _proxy(url: URL) -> str | None:
    """aiohttp's `trust_env` would find it too, but also sends the passwords of ~/.netrc."""
    is_direct = urllib.request.proxy_bypass(f"{url.host}:{url.port}")
    return None if is_direct else urllib.request.getproxies().get(url.scheme)


async def _why(refusal: aiohttp.ClientResponse) -> str:
    """The receiver's own words, unless they are a web page."""
    body = b""
    with contextlib.suppress(aiohttp.ClientError, TimeoutError):
        try:
            async with asyncio.timeout(ERROR_SECONDS):
                body = await refusal.content.readexactly(MAX_ERROR_BYTES)
        except asyncio.IncompleteReadError as whole:
            body = whole.partial
    words = "" if refusal.content_type == "text/html" else body.decode(errors="replace")
    if refusal.content_type == "application/x-protobuf":
        # It is a google.rpc.Status, whose code and message have the numbers of these two fields.
        with contextlib.suppress(DecodeError):
            words = type(ExportResponse().partial_success).FromString(body).error_message
    return words.strip() or refusal.reason or ""


def _response(body: bytes, content_type: str) -> ExportResponse:
    """The status has said that the points arrived. Some receivers add a word of their own."""
    if content_type == "text/html":
        raise PushError("a web page for an answer")  # as from a login page or a dashboard
    with contextlib.suppress(DecodeError, json_format.ParseError, ValueError):
        if content_type == "application/json":
            return json_format.Parse(body, ExportResponse(), ignore_unknown_fields=True)
        return ExportResponse.FromString(body)
    return ExportResponse()


def _seconds(retry_after: str) -> float:
    try:
        if retry_after.isdecimal():
            return float(retry_after)
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0
