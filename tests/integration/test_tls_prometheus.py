"""Real Prometheus, and our own readers, against the installed command under mutual TLS."""

import json
import subprocess

import pytest

from tests.support.components import require
from tests.support.processes import COMMAND, Exporter, Prometheus, animated, get, variables
from tests.support.secured import Authority, hashed, write_web_config
from tests.support.waiting import wait_for


@pytest.fixture
def ca(tmp_path):
    return Authority(tmp_path)


@pytest.fixture
def exporter(make_node, ca, tmp_path):
    users = {"prom": hashed("right")}
    path = write_web_config(tmp_path, tls_server_config=ca.mutual_tls(), basic_auth_users=users)
    promtool = require("prometheus") / "usr/bin/promtool"
    subprocess.run([promtool, "check", "web-config", path], check=True)
    node = make_node("radeon")
    with animated(node), Exporter.on(node, "--web.config.file", path, interval=2) as exporter:
        yield exporter


def test_prometheus_gets_in_only_with_every_credential_right(exporter, ca, tmp_path):
    other = Authority(tmp_path, "other")
    trust, user = {"ca_file": ca.file}, {"username": "prom", "password": "right"}
    right = {"scheme": "https", "tls_config": trust | ca.issue("client"), "basic_auth": user}
    wrong = {  # each with words of the error that Prometheus then shows
        "password": ({"basic_auth": user | {"password": "wrong"}}, "401"),
        "user": ({"basic_auth": user | {"username": "other"}}, "401"),
        "no-password": ({"basic_auth": None}, "401"),
        "no-certificate": ({"tls_config": trust}, "403"),
        "foreign-certificate": ({"tls_config": trust | other.issue("foreign")}, 'Get "https'),
        "foreign-ca": ({"tls_config": right["tls_config"] | {"ca_file": other.file}}, "x509"),
        "plain": ({"scheme": "http"}, 'Get "http:'),
    }
    right["static_configs"] = [{"targets": [exporter.url.removeprefix("https://")]}]
    jobs = [right | {"job_name": name} | change for name, (change, _) in wrong.items()]
    config = {"scrape_configs": [right | {"job_name": "right"}, *jobs]}
    with Prometheus(tmp_path / "prometheus", config) as prometheus:

        def refused():
            targets = json.loads(get(f"{prometheus.url}/api/v1/targets"))["data"]["activeTargets"]
            errors = {target["labels"]["job"]: target["lastError"] for target in targets}
            return all(words in errors.get(name, "") for name, (_, words) in wrong.items())

        wait_for(refused)
        wait_for(lambda: len(prometheus.query("amdgpu_up == 1")) == 2)
        assert {series["metric"]["job"] for series in prometheus.query("amdgpu_up")} == {"right"}
    assert "Traceback" not in exporter.log


def test_check_and_a_sidecar_present_credentials(exporter, ca, tmp_path):
    password = tmp_path / "password"
    password.write_bytes(b"wrong\n")
    remote = {"username": "prom", "password_file": password, "ca_file": ca.file} | ca.issue(
        "client"
    )
    env = variables(url=exporter.url, **{f"remote_{key}": value for key, value in remote.items()})

    def check():
        return subprocess.run([COMMAND, "check"], env=env, capture_output=True, check=False).stdout

    assert b"HTTP 401" in check()
    with Exporter([COMMAND], env | variables(interval=0.2)) as sidecar:
        assert not sidecar.wait(lambda s: s.sequence).exporter.features["remote"].up
        password.write_bytes(b"\xef\xbb\xbfright\r\n")
        assert len(sidecar.wait().gpus) == 2
    wait_for(lambda: b"GPU OK: 2 healthy" in check())


def test_prometheus_gets_in_with_the_token_and_follows_a_new_one(make_node, tmp_path):
    token, node = tmp_path / "token", make_node("radeon")
    token.write_text("first\n")
    with animated(node), Exporter.on(node, "--token-file", token, rocm=None) as exporter:
        job = {"static_configs": [{"targets": [exporter.url.removeprefix("http://")]}]}
        jobs = [
            job | {"job_name": "file", "authorization": {"credentials_file": str(token)}},
            job | {"job_name": "fixed", "authorization": {"credentials": "first"}},
        ]
        with Prometheus(tmp_path / "prometheus", {"scrape_configs": jobs}) as prometheus:

            def scraped():
                return {series["metric"]["job"] for series in prometheus.query("amdgpu_up")}

            wait_for(lambda: scraped() == {"file", "fixed"})
            token.write_text("second\n")
            wait_for(lambda: scraped() == {"file"})
