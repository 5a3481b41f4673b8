"""What `migrate` says of a query. test_on_prometheus.py holds the plain cases to the real thing."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocm_exporter.metrics.compat.amd_peer import AMD
from rocm_exporter.metrics.compat.dcgm_peer import DCGM
from tests.support.migrating import dashboard, report, rule_file

UTIL, XID, TENSOR = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_DEV_XID_ERRORS", "DCGM_FI_PROF_SM_ACTIVE"
DBE, REMAP = "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL", "DCGM_FI_DEV_ROW_REMAP_FAILURE"
BOTH = f'__name__=~"{XID}|amdgpu_nearest_xid"'


@pytest.fixture
def judged(tmp_path):
    def judge(query, *flags, variables=()):
        entries = report(dashboard(tmp_path / "d.json", query, variables=variables), *flags)
        return entries["queries"][0]

    return judge


CASES = [
    ("as_is", "DCGM_FI_DEV_GPU_TEMP > 85", "hotspot"),
    ("as_is", "gpu_health == 0", "`/metrics/amd`"),
    ("as_is", "lab_gpu_health == 0", "`amd_prefix: lab_`"),
    ("as_is", '{"${p}gpu_health", hostname="$h"}', "dashboard's variable"),
    ("as_is", "[[p]]gpu_health", "dashboard's variable"),
    ("as_is", "amdgpu_up", "`/metrics`"),
    ("as_is", f'{UTIL}{{job="dcgm"}}', 'targets `job="dcgm"`'),
    ("as_is", f"topk($n, rate({UTIL}[$__rate_interval] offset $o)) > ${{limit}}", "dcgm"),
    ("as_is", f"avg_over_time({UTIL}[${{__range_s}}s:[[step]]] @ ${{__to:date:seconds}})", "dcgm"),
    ("as_is", f"holt_winters({UTIL}{{gpu=~`\\d`}}[5m], 0.5, 5e-1) # {TENSOR}", "dcgm"),
    ("as_is", f"SUM BY (gpu, GPU_I_PROFILE) ({UTIL})", "only `GPU_I_ID`"),
    ("as_is", f'{UTIL}{{GPU_I_PROFILE=""}}', "lets every series pass"),
    ("as_is", f'{UTIL}{{modelName=~"AMD.*|NVIDIA A100"}}', "dcgm"),
    ("as_is", f"{TENSOR} * 100 or {UTIL}", "A part finds nothing"),
    ("as_is", f'{REMAP} > 0 or amdgpu_bad_pages{{status="failed"}} > 0', "`/metrics`"),
    ("as_is", f"gpu_gfx_activity or {UTIL}", "count twice"),
    ("as_is", f"sum by (team) ({UTIL} * on (pod) group_left (team) kube_pod_labels)", "dcgm"),
    ("as_is", f'sum by (host) (label_replace({UTIL}, "host", "$1", "Hostname", "(.*)"))', "dcgm"),
    ("as_is", f"{DBE} > 0 and on (UUID) {UTIL} > 0", "deferred"),
    ("as_is", '{__name__=~"DCGM_FI_DEV_(GPU|MEMORY)_TEMP"}', "hotspot"),
    ("as_is", '{__name__=~"DCGM_FI_DEV_FB_.*"}', "finds only"),
    ("as_is", f'{UTIL}{{modelName=~".*300.*"}}', "Check `modelName"),
    ("as_is", f"{UTIL} < 5 and DCGM_FI_DEV_GPU_TEMP > 80", "If you partition: One side"),
    ("as_is", f"{UTIL} * on (Hostname, gpu) DCGM_FI_DEV_FB_USED", "also on `GPU_I_ID`"),
    ("as_is", 'DCGM_FI_DEV_POWER_USAGE{pod!=""}', "on partitions it names no workload"),
    ("as_is", f"sum without (exported_pod, pod) ({UTIL})", "dcgm"),
    ("as_is", f"{DBE} and ignoring (pod, namespace, container, hpc_job) {UTIL}", "dcgm"),
    ("as_is", f"sum by (gpu, gpu_id) (gpu_gfx_activity or {UTIL})", "count twice"),
    ("as_is", "DCGM_FI_DEV_GPU_TEMP{rack=~'a|'}", "lets every series pass"),
    ("mechanical", f"{XID} > 0 unless {XID} == 68", "stands in"),
    ("blocker", f'{XID}{{err_code!~"0|13"}}', "== 79"),
    ("blocker", f"95 == {XID}", "No fault has the XID"),
    ("blocker", f"sum without (exported_pod) ({UTIL})", "leaves it out"),
    ("blocker", f"{DBE} > 0 and ignoring (pod) {UTIL}", "no series pair up"),
    ("blocker", f'{UTIL}{{device="nvidia$gpu"}}', "card0"),
    ("blocker", f'{UTIL}{{modelName=~"MI300X|NVIDIA H100"}}', "Add yours"),
    ("blocker", f'{UTIL}{{DCGM_FI_DRIVER_VERSION=~"535.*"}}', "6.16.6"),
    ("blocker", f'absent({UTIL}{{exported_pod="a"}})', "two selectors"),
    ("blocker", "sum by (Hostname) (gpu_power_usage)", "`Hostname`"),
    ("blocker", '{__name__=~".*XID_ERRORS"} > 0', "matches no name"),
    ("blocker", "sum($q) + up", "variable"),
    ("blocker", 'up{job="dcgm-exporter"} == 0', "Add our job"),
    ("blocker", f'sum({UTIL}) / sum(kube_x{{resource="nvidia_com_gpu"}})', "amd_com_gpu"),
    ("blocker", f'{UTIL}{{a=~"{"(|)" * 40}\\\\b"}}', "`a`"),
    ("mechanical", f"{XID} == 79 or {XID} == 95", "A part finds nothing"),
    ("mechanical", f'{UTIL}{{exported_namespace!="kube-system"}}', "is `namespace` here"),
    ("blocker", f"sum({TENSOR}) or vector(0)", "Nearest: `DCGM_FI_PROF_GR_ENGINE_ACTIVE`"),
    ("blocker", f"{DBE} > 0 or {REMAP} > 0", "retire pages"),
    ("blocker", f"{UTIL} unless {TENSOR}", "Profiler"),
    ("blocker", f"max({XID}) == 95", "No fault has the XID"),
    ("blocker", f'{XID}{{err_code="79"}}', "== 79"),
    ("blocker", f"{XID} * on (pod) group_left kube_pod_info", "names no workload"),
    ("blocker", f"{DBE} > 0 and {UTIL} > 0", "no series pair up"),
    ("blocker", f'{UTIL}{{modelName=~".*A100.*"}}', "Add yours"),
    ("blocker", f'{UTIL}{{device="nvidia0"}}', "card0"),
    ("blocker", f'{UTIL}{{namespace="gpu-operator"}}', "exporter's own pod"),
    ("blocker", f'{UTIL}{{team="a"}}', "--target-label"),
    ("blocker", f"sum by (rack) ({UTIL})", "`rack`"),
    ("blocker", f"sum by ($group) ({UTIL})", "`$…`"),
    ("blocker", f'sum by (r) (label_replace({UTIL}, "r", "$1", "rack", "(.*)"))', "`rack`"),
    ("blocker", f'absent_over_time({UTIL}{{exported_pod="a"}}[5m])', "two selectors"),
    ("blocker", "DCGM_FI_DEV_FB_RESERVED", "counts as used"),
    ("blocker", "DCGM_FI_DEV_NEWER_THAN_US", "no equivalent"),
    ("blocker", "amd_gpu_newer_than_us", "no equivalent"),
    ("blocker", "nvidia_gpu_power_usage", "no equivalent"),
    ("blocker", 'amd_gpu_gfx_busy_instantaneous{xcc_index="0"}', "One series"),
    ("blocker", "amd_nic_port_stats_frames_rx_ok", "amdgpu_nic_link_up"),
    ("blocker", "amd_rdma_rx_cnp_pkts", "amdgpu_nic_congestion_total"),
    ("blocker", "amd_rdma_req_tx_retry_excd_err", "amdgpu_nic_errors_total"),
    ("blocker", "amd_lif_qp_sq_req_tx_num_packet_total", "AMD's exporter"),
    ("blocker", "job:gpu_util:avg", "rule file"),
    ("blocker", "sum($metric)", "variable"),
    ("blocker", "${metric}{gpu='0'}", "variable"),
    ("blocker", f'{{__name__=~"{UTIL}|{TENSOR}"}}', "Profiler"),
    ("blocker", '{__name__=~"DCGM_FI_DEV_NVLINK.*"}', "matches no name"),
    ("blocker", '{__name__=~"(.*)*DCGM"}', "too hard"),
    ("blocker", f"rate({UTIL})", "cannot be parsed"),
    ("blocker", f"sum({UTIL}{{gpu=", "ends too early"),
    ("blocker", f"{UTIL} > \ud800", "cannot be parsed"),
    ("blocker", "(" * 301 + UTIL + ")" * 301, "more than 300 operations"),
    ("blocker", UTIL + " " * 20_000, "longer than 20,000"),
    ("unrelated", 'kube_pod_container_resource_requests{resource="nvidia_com_gpu"}', "amd_com"),
    ("unrelated", "gpu_operator_gpu_nodes_total", "no GPU"),
    ("unrelated", f'{REMAP}{{device!~"card.*"}}', "no GPU"),
    ("unrelated", "rate(up)", "cannot be parsed"),
    ("unrelated", "vector($__range_s)", "no GPU"),
]


@pytest.mark.parametrize(("verdict", "query", "words"), CASES, ids=range(len(CASES)))
def test_verdict(judged, verdict, query, words):
    entry = judged(query)
    assert (entry["verdict"], words in entry["why"]) == (verdict, True), entry["why"]
    assert ("rewritten" in entry) == (verdict == "mechanical")


REWRITES = {
    f"{XID} > 0": f"{{{BOTH}}} > 0",
    f"changes({XID}{{}}[$__interval])": f"changes({{{BOTH}}}[$__interval])",
    f'{XID} {{gpu=~"$gpu"}} # {XID}': f'{{{BOTH}, gpu=~"$gpu"}} # {XID}',
    f'{{gpu="0", __name__="{XID}"}}': f'{{gpu="0", {BOTH}}}',
    f'{{"{XID}"}}': f"{{{BOTH}}}",
    f'rate({UTIL}{{exported_pod="$p"}}[1m] offset 1h # why\n)': (
        f'(rate({UTIL}{{exported_pod="$p", device!~"card.*"}}[1m] offset 1h # why\n) or '
        f'label_replace(rate({UTIL}{{pod="$p", device=~"card.*"}}[1m] offset 1h ), '
        '"exported_pod", "$1", "pod", "(.*)"))'
    ),
    "DCGM_FI_DEV_FB_USED+DCGM_FI_DEV_FB_RESERVED": (
        'DCGM_FI_DEV_FB_USED+(DCGM_FI_DEV_FB_RESERVED{device!~"card.*"} or '
        '0 * DCGM_FI_DEV_FB_TOTAL{device=~"card.*"})'
    ),
    "dcgm_gpu_temp > 50": (
        '(dcgm_gpu_temp{device!~"card.*"} or DCGM_FI_DEV_GPU_TEMP{device=~"card.*"}) > 50'
    ),
    "sum by (exported_pod) (${p}gpu_health)": (
        'sum by (exported_pod) (label_replace(${p}gpu_health, "exported_pod", "$1", "pod", "(.*)"))'
    ),
}


@pytest.mark.parametrize("query", REWRITES)
def test_a_rewrite_leaves_the_rest_as_typed_and_then_works_as_it_is(judged, query):
    assert judged(query)["rewritten"] == REWRITES[query]
    assert judged(REWRITES[query])["verdict"] == "as_is"


def test_a_label_that_the_scrape_adds_can_be_declared(judged):
    query = f'sum by (rack) ({UTIL}{{exported_pod="a"}})'
    assert judged(query, "--target-label=rack", "--target-label=exported_pod")["verdict"] == "as_is"
    # A fault's series has no `pod` to copy it from.
    query = f'{DBE}{{exported_pod="a"}}'
    assert judged(query, "--target-label=exported_pod")["verdict"] == "blocker"


@pytest.mark.parametrize(
    ("query", "choices", "verdict"),
    [
        ("avg($v)", f"Load : {UTIL}, Heat : DCGM_FI_DEV_GPU_TEMP", "as_is"),
        ("avg(${v})", f"{UTIL},{TENSOR}", "blocker"),
        ("max($v)", f"{UTIL},{XID}", "blocker"),
        ("avg($v)", "up,node_load1", "unrelated"),
        (f"$v({UTIL})", "avg,max", "as_is"),
        (f"sum by ($v) ({UTIL})", "gpu,pod", "as_is"),
        (f"{XID} == $v", "48,79", "mechanical"),
        ("DCGM_FI_DEV_$v", "GPU_UTIL,ENC_UTIL", "blocker"),
    ],
)
def test_each_value_of_a_variable_counts(judged, query, choices, verdict):
    variables = [{"name": "v", "type": "custom", "query": choices}]
    assert judged(query, variables=variables)["verdict"] == verdict


@pytest.mark.parametrize(
    ("query", "verdict"),
    [
        (f'label_values({UTIL}{{gpu="0",pod!=""}}, Hostname)', "as_is"),
        ('label_values({hostname="$h"},gpu_id)', "as_is"),
        ("label_values(gpu_uuid)", "as_is"),
        ("metrics(DCGM_FI_DEV_FB)", "as_is"),
        (f"query_result(count by (exported_pod) ({UTIL}))", "mechanical"),
        (f"label_values({XID}, gpu)", "mechanical"),
        (f"label_values({UTIL}, exported_pod)", "blocker"),  # its API takes only a selector
        ('label_values({gpu_uuid="$u"},card_vendor)', "blocker"),
        ("label_values(instance)", "unrelated"),
        ("label_names()", "unrelated"),
    ],
)
def test_a_variables_query(tmp_path, query, verdict):
    variables = [{"name": "v", "type": "query", "query": {"query": query}}]
    [entry] = report(dashboard(tmp_path / "d.json", variables=variables))["queries"]
    assert (entry["kind"], entry["name"], entry["verdict"]) == ("variable", "v", verdict)


def test_the_teams_recording_rules_are_followed_across_files(tmp_path):
    recorded = {
        "load": f"avg by (gpu) ({UTIL})",
        "all": UTIL,
        "xid": XID,
        "xid_again": "max(xid)",
        "tensor": TENSOR,
        "tensor_again": "sum(tensor)",
        "broken": f"rate({UTIL})",
        "loop": "loop + around",
        "around": f"loop + {TENSOR}",
        "cpu": "node_load1",
    }
    rules = [{"record": name, "expr": query} for name, query in recorded.items()]
    rules += [{"record": "either", "expr": query} for query in (TENSOR, "gpu_gfx_activity")]
    rules += [{"record": "tagged", "expr": UTIL, "labels": {"rack": "a"}}]
    for kind, query in (("remap", REMAP), ("ecc", DBE)):
        rules.append({"record": "fault", "expr": query, "labels": {"kind": kind}})
    expected = {
        "fault > 0": "blocker",
        'fault{kind="remap"} > 0': "blocker",
        'fault{kind!~"remap|other"} > 0': "as_is",
        '{__name__=~"tensor|up"}': "blocker",
        "load < 5": "as_is",
        "either": "as_is",
        'tagged{rack="a"}': "as_is",
        "xid_again > 0": "mechanical",
        "xid == 95": "blocker",
        "tensor_again > 0": "blocker",
        'all{rack="a"}': "blocker",
        'all{exported_pod="a"}': "blocker",
        "broken": "blocker",
        "rate(load)": "blocker",
        "loop": "blocker",
        "cpu > 1": "unrelated",
    }
    rule_file(tmp_path / "a.yaml", *({"alert": "A", "expr": query} for query in expected))
    rule_file(tmp_path / "z.yaml", *rules)
    alerts = {e["query"]: e for e in report(tmp_path)["queries"] if e["kind"] == "alert"}
    assert {query: entry["verdict"] for query, entry in alerts.items()} == expected
    assert alerts["xid_again > 0"]["rewritten"] == "xid_again > 0"
    assert "once the rule for `xid_again` is rewritten" in alerts["xid_again > 0"]["why"]


def test_a_long_chain_of_rules_is_followed_or_refused(tmp_path):
    rules = [{"record": f"r{n}", "expr": f"r{n + 1} + r{n + 1}"} for n in range(200)]
    path = rule_file(tmp_path / "r.yaml", *rules, {"record": "r200", "expr": UTIL})
    entries = report(path)["queries"]
    assert "too deeply" in entries[0]["why"]
    assert entries[-40]["verdict"] == "as_is"


def test_rules_that_ask_ever_more_of_each_other_are_refused(tmp_path):
    rules = [
        {"record": f"r{n}", "expr": f'r{n + 1}{{gpu="a{n}"}} + r{n + 1}{{gpu="b{n}"}}'}
        for n in range(22)
    ]
    entries = report(rule_file(tmp_path / "r.yaml", *rules))["queries"]
    assert "too deeply" in entries[0]["why"]


@pytest.mark.parametrize("peer", [AMD, DCGM], ids=lambda peer: peer.route)
def test_every_caveat_is_about_something_served(peer):
    met = {words for name in peer.metrics for words in peer.caveats_of(name)}
    assert met == {caveat.words for caveat in peer.caveats}
    assert set(peer.stand_ins.values()) <= peer.metrics.keys()


PIECES = (
    *(UTIL, XID, "gpu_health", "exported_pod", "sum", "by", "rate", "or", "on", "offset", "@"),
    *("$v", "${v}", "[[v]]", '"a"', "`", '"', "[5m]", "=~", "==", "1", "#", "\n", *"(){}[],=/-"),
)


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=9).map(" ".join), max_size=30))
def test_no_text_makes_it_fail(tmp_path_factory, queries):
    queries = [query for query in queries if query.strip()]
    path = dashboard(tmp_path_factory.mktemp("random") / "d.json", *queries)
    assert [entry["query"] for entry in report(path)["queries"]] == queries
