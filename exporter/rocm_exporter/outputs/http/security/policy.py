"""The web config in force, read again when it or a file that it names has changed."""

import logging
import os
import ssl
from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from rocm_exporter.outputs.http.security.schema import WebConfig
from rocm_exporter.outputs.http.security.tls import server_context
from rocm_exporter.settings import SettingsError
from rocm_exporter.settings_file import read_yaml
from rocm_exporter.settings_parser import convert

log = logging.getLogger(__name__)

FILE_KEYS = ("cert_file", "key_file", "client_ca_file")
PROTECTIONS = {"tls_server_config": "TLS", "basic_auth_users": "password"}


class WebPolicy(NamedTuple):
    config: WebConfig
    context: ssl.SSLContext | None


class PolicyFile:
    """Owns the last good policy, and loads it again when one of its files changes."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._stamps: Mapping[str, object] = {}
        self._policy = self._load(at_start=True)

    def current(self) -> WebPolicy:
        if any(_stamp(path) != stamp for path, stamp in self._stamps.items()):
            try:
                self._policy = self._still_protecting(self._load())
                log.info("reloaded %s", self._path)
            except SettingsError as error:
                log.warning("keeping the old web config: %s", error)
        return self._policy

    def _load(self, *, at_start: bool = False) -> WebPolicy:
        # Each stamp is taken before its file is read, so that no write is missed.
        self._stamps = stamps = {self._path: _stamp(self._path)}
        # An empty section is no section. Within one, a key with no value is a mistake.
        document = read_yaml(self._path)
        known = WebConfig.__struct_fields__
        sections = {k: v for k, v in document.items() if v is not None or k not in known}
        try:
            config = convert(sections, WebConfig)
        except SettingsError as error:
            raise SettingsError(f"{self._path}: {error}") from None
        if at_start:  # a reload never takes protection away
            self._warn_of_blanks(document)
        if not sections.get("tls_server_config"):
            return WebPolicy(config, None)
        tls, folder = config.tls_server_config, os.path.dirname(self._path)
        paths: dict[str, Any] = {
            key: os.path.join(folder, name) for key in FILE_KEYS if (name := getattr(tls, key))
        }
        stamps |= {path: _stamp(path) for path in paths.values()}
        try:
            return WebPolicy(config, server_context(replace(tls, **paths)))
        except (ValueError, OSError) as error:
            raise SettingsError(f"{self._path}: tls_server_config.{error}") from None

    def _warn_of_blanks(self, document: Mapping[str, object]) -> None:
        """Prometheus's format allows them, but a template that came out empty looks the same."""
        if not any(document.values()):
            log.warning("%s is empty, so it asks for no TLS and no password", self._path)
            return
        for section, what in PROTECTIONS.items():
            if section in document and not document[section]:
                log.warning("%s: %s is empty, so it asks for no %s", self._path, section, what)

    def _still_protecting(self, new: WebPolicy) -> WebPolicy:
        """A file that is empty or cut short is still valid, and must not open the door."""
        old = self._policy
        if bool(old.context) != bool(new.context):
            change = "turning TLS on or off"
        elif old.config.basic_auth_users and not new.config.basic_auth_users:
            change = "removing every user"
        elif (
            old.config.tls_server_config.needs_client_cert
            and not new.config.tls_server_config.needs_client_cert
        ):
            change = "no longer requiring client certificates"
        else:
            return new
        raise SettingsError(f"{self._path}: {change} takes a restart")


def _stamp(path: str) -> object:
    """It follows links, which is how Kubernetes swaps the files of a Secret."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
