"""Builds the server's TLS context from `tls_server_config`."""

import contextlib
import os
import ssl
from collections.abc import Iterator

from rocm_exporter._helpers.memory_file import memory_file
from rocm_exporter._helpers.tls_files import pem_problem
from rocm_exporter.outputs.http.security.schema import Tls, is_true

VERIFYING = ("VerifyClientCertIfGiven", "RequireAndVerifyClientCert")
VERSIONS = {"TLS12": ssl.TLSVersion.TLSv1_2, "TLS13": ssl.TLSVersion.TLSv1_3}
# Go's names, and OpenSSL's.
CURVES = {
    "CurveP256": "prime256v1",
    "CurveP384": "secp384r1",
    "CurveP521": "secp521r1",
    "X25519": "X25519",
}
CIPHERS = {
    f"TLS_ECDHE_{signature}_WITH_{go}": f"ECDHE-{signature}-{openssl}"
    for signature in ("ECDSA", "RSA")
    for go, openssl in {
        "AES_128_GCM_SHA256": "AES128-GCM-SHA256",
        "AES_256_GCM_SHA384": "AES256-GCM-SHA384",
        "CHACHA20_POLY1305_SHA256": "CHACHA20-POLY1305",
        "AES_128_CBC_SHA": "AES128-SHA",
        "AES_256_CBC_SHA": "AES256-SHA",
    }.items()
}
TLS13_CIPHERS = {"TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256"}


def server_context(tls: Tls) -> ssl.SSLContext:
    """Raises ValueError, which starts with the key at fault."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    _set_protocol(context, tls)
    _set_client_policy(context, tls)
    with _pem(tls, "cert") as cert, _pem(tls, "key") as key:
        try:
            context.load_cert_chain(cert, key, password="")  # never prompt for one
        except OSError as error:
            names = f"{_source(tls, 'cert')}, {_source(tls, 'key')}"
            raise ValueError(f"{names}: {pem_problem(error)}") from None
    return context


def _set_protocol(context: ssl.SSLContext, tls: Tls) -> None:
    for key in ("min_version", "max_version"):
        if getattr(tls, key) not in VERSIONS:
            raise ValueError(f"{key}: {getattr(tls, key)} cannot be honoured: the oldest is TLS12")
    if tls.min_version > tls.max_version:
        raise ValueError("min_version: is above max_version")
    context.minimum_version = VERSIONS[tls.min_version]
    context.maximum_version = VERSIONS[tls.max_version]

    suites = tls.cipher_suites
    if unknown := [name for name in suites if name not in (*CIPHERS, *TLS13_CIPHERS)]:
        raise ValueError(f"cipher_suites: {unknown[0]!r:.60} is unknown or cannot be honoured")
    if set() < TLS13_CIPHERS.intersection(suites) < TLS13_CIPHERS:
        raise ValueError("cipher_suites: those of TLS13 cannot be chosen; list all three or none")
    if older := [CIPHERS[name] for name in suites if name in CIPHERS]:
        context.set_ciphers(":".join(older))
    elif suites and tls.min_version != "TLS13":
        raise ValueError("cipher_suites: none is for TLS12; set min_version to TLS13")
    if not is_true("prefer_server_cipher_suites", tls.prefer_server_cipher_suites):
        context.options &= ~ssl.OP_CIPHER_SERVER_PREFERENCE

    if len(tls.curve_preferences) > 1:
        raise ValueError("curve_preferences: cannot be honoured with more than one curve")
    for curve in tls.curve_preferences:
        context.set_ecdh_curve(CURVES[curve])


def _set_client_policy(context: ssl.SSLContext, tls: Tls) -> None:
    if tls.client_auth_type in VERIFYING:
        with _pem(tls, "client_ca") as path:
            try:
                context.load_verify_locations(path)
            except OSError as error:
                raise ValueError(f"{_source(tls, 'client_ca')}: {pem_problem(error)}") from None
        # The guard turns away a request with no certificate. Refusing its handshake would also
        # refuse the kubelet's probes, which cannot present one.
        context.verify_mode = ssl.CERT_OPTIONAL
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # the CA need not be a root
    elif tls.client_auth_type not in ("", "NoClientCert"):
        raise ValueError(
            f"client_auth_type: {tls.client_auth_type} cannot be honoured: "
            "a certificate that is asked for is always verified"
        )
    else:
        for key in ("client_ca", "client_ca_file", "client_allowed_sans"):
            if getattr(tls, key):
                raise ValueError(f"{key}: needs client_auth_type {' or '.join(VERIFYING)}")


def _source(tls: Tls, key: str) -> str:
    """A file beats its inline twin."""
    return f"{key}_file" if getattr(tls, f"{key}_file") or not getattr(tls, key) else key


@contextlib.contextmanager
def _pem(tls: Tls, key: str) -> Iterator[str]:
    """The path of its PEM. `ssl` loads keys only from files, so an inline one goes to memory."""
    source = _source(tls, key)
    if not (value := getattr(tls, source)):
        raise ValueError(f"{source}: is missing")
    if source == key:
        with open(memory_file(key), "w", encoding="utf-8") as file:
            print(value, file=file, flush=True)
            yield f"/proc/self/fd/{file.fileno()}"
    elif os.path.isfile(value):
        yield value
    else:
        raise ValueError(f"{source}: {value!r:.200} is not a file")
