"""Reading the web config file, and reading it again."""

import os
import re
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization

from rocm_exporter.outputs.http.security.policy import PolicyFile
from rocm_exporter.outputs.http.security.tls import CIPHERS, CURVES, TLS13_CIPHERS
from rocm_exporter.settings import SettingsError
from tests.support.secured import Authority, hashed, write_web_config

HASH = hashed("right")
TLS = "tls_server_config:\n  cert_file: server.crt\n  key_file: server.key\n"
USERS = f"basic_auth_users:\n  prometheus: {HASH}\n"
MUTUAL = TLS + "  client_ca_file: ca.pem\n  client_auth_type: RequireAndVerifyClientCert\n"


@pytest.fixture
def ca(tmp_path):
    ca = Authority(tmp_path)
    ca.issue("server")
    ca.issue("other")
    return ca


@pytest.fixture
def file(tmp_path, ca):
    return tmp_path / "web.yml"


def load(file, text):
    file.write_bytes(text.encode())
    return PolicyFile(str(file))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("basic_auth_user: {}", "did you mean 'basic_auth_users'"),
        ("basic_auth_user:", "unknown setting 'basic_auth_user'"),
        (TLS + "  client_ca_flie: ca.pem", "did you mean 'tls_server_config.client_ca_file'"),
        (TLS + "  client_auth_type:", "tls_server_config.client_auth_type: expected"),
        (TLS + "  client_auth_type: Require", "client_auth_type: no such choice"),
        (TLS + "  client_auth_type: RequestClientCert", "RequestClientCert cannot be honoured"),
        (TLS + "  client_auth_type: RequireAnyClientCert", "AnyClientCert cannot be honoured"),
        (TLS + "  client_auth_type: VerifyClientCertIfGiven", "client_ca_file: is missing"),
        (TLS + "  client_ca_file: ca.pem", "client_ca_file: needs client_auth_type"),
        (TLS + "  client_allowed_sans: [a]", "client_allowed_sans: needs client_auth_type"),
        (MUTUAL.replace("ca.pem", "server.key"), "client_ca_file: not unencrypted PEM"),
        (TLS + "  min_version: TLS10", "min_version: TLS10 cannot be honoured"),
        (TLS + "  min_version: TLS13\n  max_version: TLS12", "min_version: is above"),
        (TLS + "  cipher_suites: [TLS_RSA_WITH_RC4_128_SHA]", "cipher_suites: 'TLS_RSA_WITH_RC4"),
        (TLS + "  cipher_suites: [TLS_AES_128_GCM_SHA256]", "cipher_suites: those of TLS13"),
        (TLS + f"  cipher_suites: {sorted(TLS13_CIPHERS)}", "cipher_suites: none is for TLS12"),
        (TLS + "  curve_preferences: [X25519, CurveP256]", "curve_preferences: cannot be"),
        (TLS + "  prefer_server_cipher_suites: maybe", "suites: expected true or false"),
        (TLS.replace("server.key", "other.key"), "key_file: the key does not belong"),
        (TLS.replace("server.key", "nowhere.key"), "nowhere.key' is not a file"),
        (TLS.replace("server.key", '"a\\0b"'), "is not a file"),
        ("tls_server_config:\n  cert_file: server.crt", "key_file: is missing"),
        ('tls_server_config:\n  cert_file: ""\n  key_file: ""', "cert_file: is missing"),
        ("tls_server_config:\n  min_version: TLS12", "cert_file: is missing"),
        ("tls_server_config: {cert: a, key: hunter2}", "cert, key: not unencrypted PEM"),
        ("http_server_config: {http2: true}", "http2: cannot be honoured"),
        ("http_server_config: {headers: {Server: x}}", "'Server' is not one that may be set"),
        ("http_server_config: {headers: {X-Frame-Options: allow}}", "X-Frame-Options cannot"),
        ('http_server_config: {headers: {X-XSS-Protection: "0\\r\\nA: b"}}', "Protection cannot"),
        ("basic_auth_users: {alice: hunter2}", "'alice' needs a bcrypt hash"),
        ("basic_auth_users:\n  alice:", "'alice' needs a bcrypt hash"),
        (USERS.replace("$04$", "$31$"), "of cost 4 to 16"),
        ("basic_auth_users: alice:hunter2", "expected lines of `user: hash`"),
        ("basic_auth_users: {alice:hunter2}", "name 1 is empty or has a colon"),
        (USERS + f"  prometheus: {HASH}", "line 3: 'prometheus' is set twice"),
        ("rate_limit: {interval: 5, burst: 1}", "interval: expected a duration"),
        ("rate_limit: {interval: 1s}", "burst: must be at least 1"),
        ("#" * (2 << 20), "larger than 1 MiB"),
    ],
    ids=lambda text: text[-40:],
)
def test_refused_by_name(file, text, words):
    with pytest.raises(SettingsError, match=re.escape(words)) as refusal:
        load(file, text)
    assert str(refusal.value).startswith(str(file))
    assert not re.search("hunter2|\n", str(refusal.value))


def test_an_encrypted_key_is_refused_without_a_prompt(file):
    path = file.with_name("server.key")
    key = serialization.load_pem_private_key(path.read_bytes(), None)
    locked = serialization.BestAvailableEncryption(b"x")
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    path.write_bytes(key.private_bytes(pem, pkcs8, locked))
    with pytest.raises(SettingsError, match="not unencrypted PEM"):
        load(file, TLS)


@pytest.mark.parametrize("text", ["", "tls_server_config:\nbasic_auth_users:\n  # alice: x\n"])
def test_empty_sections_ask_for_nothing(file, text):
    config, context = load(file, text).current()
    assert (config.basic_auth_users, context) == ({}, None)


def test_files_as_windows_saves_them(file):
    text = (
        MUTUAL + USERS + "http_server_config: {http2: No}\nrate_limit: {interval: 1m30s, burst: 2}"
    )
    clean = load(file, text).current().config
    for path in map(file.with_name, ("server.crt", "server.key", "ca.pem")):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert load(file, "\ufeff" + text.replace("\n", "\r\n")).current().config == clean
    assert (clean.basic_auth_users, clean.rate_limit.seconds) == ({"prometheus": HASH}, 90)


def test_inline_pem_works_and_a_file_beats_it(tmp_path, ca):
    inline = {k.removesuffix("_file"): Path(v).read_text() for k, v in ca.issue("inline").items()}
    inline |= {
        "client_ca": Path(ca.file).read_text(),
        "client_auth_type": "VerifyClientCertIfGiven",
    }
    for tls in (inline, inline | {"key": "junk", "key_file": "inline.key"}):
        context = PolicyFile(write_web_config(tmp_path, tls_server_config=tls)).current().context
        assert len(context.get_ca_certs()) == 1


def test_openssl_knows_every_suite_and_curve(file):
    for go, openssl in CIPHERS.items():
        context = load(file, f"{TLS}  cipher_suites: [{go}]").current().context
        assert {c["name"] for c in context.get_ciphers()} - TLS13_CIPHERS == {openssl}
    for curve in CURVES:
        assert load(file, f"{TLS}  curve_preferences: [{curve}]").current().context


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (MUTUAL + USERS + "  bob: [", "line"),
        (MUTUAL + USERS[:-20], "needs a bcrypt hash"),
        ("", "turning TLS on or off takes a restart"),
        (MUTUAL + "basic_auth_users:", "removing every user takes a restart"),
        (TLS + USERS, "no longer requiring client certificates takes a restart"),
        (None, "No such file"),
    ],
    ids=lambda text: str(text)[-20:],
)
def test_a_broken_file_leaves_the_old_in_force(file, text, words, caplog):
    policies = load(file, MUTUAL + USERS)
    old = policies.current()
    file.unlink() if text is None else file.write_text(text)
    assert policies.current() is policies.current() is old
    (warning,) = caplog.messages
    assert words in warning
    file.write_text(MUTUAL + USERS.replace("prometheus", "bob"))
    assert list(policies.current().config.basic_auth_users) == ["bob"]


def test_a_certificate_waits_for_its_key(file):
    policies = load(file, TLS)
    old = policies.current()
    os.replace(file.with_name("other.crt"), file.with_name("server.crt"))
    assert policies.current() is old
    os.replace(file.with_name("other.key"), file.with_name("server.key"))
    assert policies.current().context is not old.context


def test_follows_the_link_that_kubernetes_swaps(tmp_path):
    for user in ("alice", "bob"):
        (tmp_path / user).mkdir()
        write_web_config(tmp_path / user, basic_auth_users={user: HASH})
    (tmp_path / "..data").symlink_to("alice")
    (tmp_path / "web.yml").symlink_to("..data/web.yml")
    policies = PolicyFile(str(tmp_path / "web.yml"))
    (tmp_path / "..new").symlink_to("bob")
    os.replace(tmp_path / "..new", tmp_path / "..data")
    assert list(policies.current().config.basic_auth_users) == ["bob"]
