"""From a fault under the real library, through Prometheus and Alertmanager, to a webhook."""

import json
import re
import threading
import time
import urllib.request
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import yaml

from rocm_exporter.simulator.faults import FAULTS
from tests.deploy.cluster import write_yaml
from tests.deploy.rules import shipped_alerts, sped_up
from tests.support.components import CHECKOUT, require
from tests.support.processes import Exporter, Prometheus, Running, animated, free_port, get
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
    example = re.sub(r"group_wait: (\d+)m", r"group_wait: \1s", example)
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


def test_cooling_or_an_api_server_that_fails_for_many_nodes_is_one_notification(tmp_path):
    rules = {rule["alert"]: rule["labels"] for rule in shipped_alerts()}

    def alerts(name, cluster, nodes, **more):
        labels = {**rules[name], "alertname": name, "cluster": cluster, **more}
        return [{"labels": labels | {"instance": f"node-{node}"}} for node in nodes]

    firing = [
        *alerts("AMDGPUTemperatureCritical", "east", range(3)),
        *alerts("AMDGPUTemperatureHigh", "east", (3, 4), severity="warning"),
        *alerts("AMDGPUTemperatureHigh", "west", range(3), severity="warning"),
        *alerts("AMDGPUThermalThrottling", "west", (3, 4), severity="warning"),
        *alerts("AMDGPUSchedulerNotTold", "east", range(500), feature="node_condition"),
        # Other faults are each node's own, also where two clusters name their nodes alike.
        *alerts("AMDGPULost", "east", (0, 1)),
        *alerts("AMDGPULost", "west", (0,)),
        *alerts("AMDGPUStraggler", "west", (1,)),
    ]
    address = f"127.0.0.1:{free_port()}"
    with webhook() as (receiver, notifications), alertmanager(tmp_path, address, receiver):
        wait_for(lambda: get(f"http://{address}/-/ready"))
        headers = {"Content-Type": "application/json"}
        body = json.dumps(firing).encode()
        request = urllib.request.Request(f"http://{address}/api/v2/alerts", body, headers)
        urllib.request.urlopen(request).close()
        wait_for(lambda: sum(each["receiver"] == "tickets" for each in notifications) >= 2)
        time.sleep(1)  # for any other group that has waited as long
    assert sorted(
        (n["receiver"], *sorted(n["groupLabels"].values()), len(n["alerts"])) for n in notifications
    ) == [
        ("pager", "check_cooling", "east", 3),
        ("pager", "east", "node-0", 1),
        ("pager", "east", "node-1", 1),
        ("pager", "node-0", "west", 1),
        ("tickets", "AMDGPUSchedulerNotTold", "east", 500),
        ("tickets", "check_cooling", "west", 5),
    ]
