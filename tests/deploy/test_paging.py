"""From a fault under the real library, through Prometheus and Alertmanager, to a webhook."""

import json
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import yaml

from rocm_exporter.simulator.faults import FAULTS
from tests.deploy.cluster import write_yaml
from tests.deploy.rules import sped_up
from tests.support.components import CHECKOUT, require
from tests.support.processes import Exporter, Prometheus, Running, animated, free_port
from tests.support.real_library import UNSHARE
from tests.support.waiting import wait_for


@contextmanager
def webhook():
    """Yields its address, and the list of notifications that it has had."""
    notifications = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            notifications.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"127.0.0.1:{server.server_port}", notifications
        finally:
            server.shutdown()


def alertmanager(folder, address, receiver):
    """With the example's routes, and shorter waits."""
    example = (CHECKOUT / "examples/alertmanager.yaml").read_text()
    config = yaml.safe_load(example.replace("127.0.0.1:5001", receiver))
    config["route"] |= {"group_wait": "1s", "group_interval": "1s"}
    files = require("alertmanager")
    # Debian's build reads its templates from a fixed place.
    overlay = f"mount -t overlay overlay -o ro,lowerdir={files}/usr/share:/usr/share /usr/share"
    return Running(
        [
            *(*UNSHARE, "sh", "-c", f'{overlay} && exec "$@"', "sh"),
            files / "usr/bin/prometheus-alertmanager",
            f"--config.file={write_yaml(folder / 'alertmanager.yaml', config)}",
            f"--storage.path={folder}/alertmanager",
            f"--web.listen-address={address}",
            "--cluster.listen-address=",
        ]
    )


def test_a_fault_that_resets_the_hive_pages_once_and_resolves(make_node, tmp_path):
    node, address = make_node("mi300x"), f"127.0.0.1:{free_port()}"
    gpu = node.gpus[5]
    with (
        animated(node) as lock,
        Exporter.on(node, interval=1, deadline=60) as exporter,
        webhook() as (receiver, notifications),
        alertmanager(tmp_path, address, receiver),
    ):
        target = {"targets": [exporter.url.split("/")[2]], "labels": {"instance": "node-1"}}
        config = {
            "rule_files": [sped_up(tmp_path)],
            "scrape_configs": [{"job_name": "rocm-exporter", "static_configs": [target]}],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [address]}]}]},
        }

        def pages(status):
            return [n for n in notifications if (n["receiver"], n["status"]) == ("pager", status)]

        @contextmanager
        def fault(name):
            with ExitStack() as stack:
                with lock:
                    stack.enter_context(FAULTS[name](node, gpu))
                yield
                with lock:
                    stack.close()

        with Prometheus(tmp_path / "prometheus", config) as prometheus:
            wait_for(lambda: len(prometheus.query("amdgpu_up == 1")) == 8)
            with fault("ecc_uncorrectable"):
                exporter.wait(lambda snapshot: snapshot.gpus[5].health.state == "unhealthy")
                with fault("reset"):
                    peers = 'amdgpu_health_finding{reason="hive_reset"}'
                    wait_for(lambda: len(prometheus.query(peers)) == 7)
                wait_for(lambda: pages("firing"), 90)
            wait_for(lambda: pages("resolved"), 90)

    [page], [resolution] = pages("firing"), pages("resolved")
    [alert] = page["alerts"]
    assert alert["labels"]["alertname"] == "AMDGPUEccUncorrectable"
    assert alert["annotations"]["summary"] == f"node-1, GPU {gpu.address}: uncorrectable ECC errors"
    assert [each["fingerprint"] for each in resolution["alerts"]] == [alert["fingerprint"]]
