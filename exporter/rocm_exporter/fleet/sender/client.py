"""Posts a batch to the service."""

import ssl

import aiohttp
import msgspec
from yarl import URL

from rocm_exporter._helpers.http_answer import read_answer
from rocm_exporter._helpers.text import one_line
from rocm_exporter._helpers.tls_files import client_context
from rocm_exporter._helpers.token_file import read_token
from rocm_exporter._helpers.urls import with_brackets
from rocm_exporter.fleet.protocol import ROUTE, USUAL_PORT, Receipt
from rocm_exporter.settings import ServeSettings, SettingsError

CONNECT_SECONDS, ANSWER_SECONDS = 5, 30
LONGEST_RETRY_AFTER_SECONDS = 3600
MAX_REFUSAL_BYTES = 300
FOREIGN_ANSWER = "its answer is not a fleet service's"


class SendError(Exception):
    """The message says why."""

    def __init__(self, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class FleetClient:
    """It keeps no connection, since thousands of idle ones would be the service's whole memory."""

    def __init__(self, settings: ServeSettings) -> None:
        """Raises SettingsError."""
        assert settings.fleet_url
        self.url, self._settings = _service_url(settings.fleet_url), settings
        self._credentials()

    async def post(self, packed: bytes) -> Receipt:
        """Raises SendError."""
        timeout = aiohttp.ClientTimeout(ANSWER_SECONDS, connect=CONNECT_SECONDS)
        try:
            headers, tls = self._credentials()  # read anew, since they are rotated
            async with (
                aiohttp.ClientSession(timeout=timeout, headers=headers) as session,
                session.post(self.url, data=packed, ssl=tls, allow_redirects=False) as response,
            ):
                if response.status != 200:
                    raise await self._refusal(response)
                return msgspec.json.decode(await read_answer(response), type=Receipt)
        except TimeoutError:
            raise SendError(f"{self.url}: no answer") from None
        except (msgspec.DecodeError, RecursionError):  # such as a proxy's login page
            raise SendError(f"{self.url}: {FOREIGN_ANSWER}") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise SendError(f"{self.url}: {one_line(str(error))}") from None

    async def _refusal(self, response: aiohttp.ClientResponse) -> SendError:
        why = (await response.content.read(MAX_REFUSAL_BYTES)).decode(errors="replace")
        if place := response.headers.get("Location"):
            why = f"it redirects to {place:.{MAX_REFUSAL_BYTES}}; give the service's own URL"
        wait = response.headers.get("Retry-After", "")
        seconds = min(float(wait), LONGEST_RETRY_AFTER_SECONDS) if wait.isdecimal() else 0.0
        return SendError(f"{self.url}: HTTP {response.status}: {one_line(why)}", seconds)

    def _credentials(self) -> tuple[dict[str, str], ssl.SSLContext | bool]:
        settings = self._settings
        headers = {"Content-Type": "application/json", "Content-Encoding": "gzip"}
        if settings.fleet_token_file:
            try:
                headers["Authorization"] = f"Bearer {read_token(settings.fleet_token_file)}"
            except ValueError as error:
                raise SettingsError(f"fleet_token_file: {error}") from None
        files = settings.fleet_ca_file, settings.fleet_cert_file, settings.fleet_key_file
        if not any(files):
            return headers, True
        if self.url.scheme != "https":  # or the token would go out in the clear, unnoticed
            raise SettingsError("fleet_ca_file and fleet_cert_file need a fleet_url with https://")
        if settings.fleet_key_file and not settings.fleet_cert_file:
            raise SettingsError("fleet_key_file needs fleet_cert_file")
        try:
            return headers, client_context(*files)
        except ValueError as error:
            raise SettingsError(f"fleet_url: {error}") from None


def _service_url(text: str) -> URL:
    """With neither a scheme nor a port, it has the service's usual port."""
    text = with_brackets(text.strip())
    try:
        url = URL(text if "://" in text else f"http://{text}")
    except ValueError:
        url = URL()
    if "@" in text:
        raise SettingsError("fleet_url: takes no password; put the token in fleet_token_file")
    if url.scheme not in ("http", "https") or not url.host or url.query_string:
        raise SettingsError(f"fleet_url: expected one like http://HOST:{USUAL_PORT}")
    if "://" not in text and not url.explicit_port:
        url = url.with_port(USUAL_PORT)
    return url.with_path(url.path.rstrip("/").removesuffix(ROUTE) + ROUTE)
