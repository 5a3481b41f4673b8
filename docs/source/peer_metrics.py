"""docs/peer-metrics.md, from the tables that serve the peers' names."""

import re
from collections import Counter

from docs.source.markdown import code, page, table
from rocm_exporter.metrics.compat import xid
from rocm_exporter.metrics.compat.amd_peer import AMD
from rocm_exporter.metrics.compat.dcgm_peer import DCGM
from rocm_exporter.metrics.compat.peer import Peer

MOST_REPEATS = 2  # a caveat of more metrics than this is given once, below their table


def peer_metrics() -> str:
    introduction = """
        # The other exporters' metrics

        This page lists what `/metrics/amd` and `/metrics/dcgm` serve, and what they lack.
        [`rocm-exporter migrate`](migration.md) checks your own queries against the same tables.

        On both routes:

        - A reading that is missing or older than three intervals is left out, and never 0.
        - A GPU's workload labels name the Slurm job or pod that was given it, or else the one that
          has work on it. A shared GPU has one series, with only the labels that its tenants have in
          common, so that sums stay right. `job_user` and `job_partition` need
          [Slurm's hooks](slurm.md).
        - The host name is `$NODE_NAME` if that is set, and else the machine's.
        - A partition has its board's UUID. A GPU with no unique id, such as some virtual
          functions, has none.
        - With no [store](store.md), energy starts again from 0 at a restart. An MI250X has its
          power and energy on its first die only.
        - A label with no value is left out. A simulated node adds `simulated="true"`.
        """
    amd = """
        As in AMD's exporter, each partition has a `gpu_id` of its own, and a board's readings are
        on its partition 0. `card_model` is the part number. `deployment_mode` is `vm_vf` for a
        virtual function, and else `baremetal`. Add `cluster_name` when you scrape.
        """
    dcgm = """
        A partition is like a MIG instance: it has `GPU_I_ID`, and its own load and memory. The
        board's other readings appear once, without that label. The host name is in both `Hostname`
        and `hostname`, because dcgm-exporter has renamed that label. The ECC, retired page and XID
        series have no workload labels.
        """
    xids = f"""
        ### The nearest XID

        XIDs are NVIDIA's codes for faults, so `DCGM_FI_DEV_XID_ERRORS` is not served. `migrate`
        adds `{xid.NAME}` to your queries instead. Its value is the first XID below that
        applies to the GPU. A [finding](runbook.md) counts while it lasts, and an event in the
        kernel log for {xid.EVENT_SECONDS // 60} minutes.
        """
    rows = [(str(x.code), x.meaning, code(*x.reasons), code(*x.events)) for x in xid.XIDS]
    return page(
        "metrics/compat",
        introduction,
        *_peer_parts(AMD, amd),
        *_peer_parts(DCGM, dcgm),
        xids,
        table(("XID", "On an NVIDIA GPU", "Our findings", "Our events"), rows),
    )


def _peer_parts(peer: Peer, introduction: str) -> list[str]:
    blocks = re.compile(r"gpu_ecc_(?!.*_total)")  # three names for each of 19 blocks
    uses = Counter(words for name in peer.metrics for words in peer.caveats_of(name))
    shared = {each.words: each.names for each in peer.caveats if uses[each.words] > MOST_REPEATS}

    def own_caveats(name: str) -> list[str]:
        return [words for words in peer.caveats_of(name) if words not in shared]

    served = [
        (code(name), " ".join([metric.help, *own_caveats(name)]))
        for name, metric in peer.metrics.items()
        if not blocks.match(name)
    ]
    if by_block := [name for name in peer.metrics if blocks.match(name)]:
        names = dict.fromkeys(name.split("_", 3)[3] for name in by_block)
        served.append((code("gpu_ecc_*_BLOCK"), f"The same for one block: {code(*names)}."))
    lacking = [(code(*gap.names), gap.why, gap.nearest) for gap in peer.gaps]
    other_labels = [(code(*each.labels), each.why) for each in peer.label_gaps]
    other_labels += [(code(*each.labels), each.why) for each in peer.foreign_values]
    return [
        f"## `{peer.route}`, for {peer.title}",
        introduction,
        f"Labels: {code(*sorted(peer.labels, key=str.swapcase))}.",
        table(("Served", "Meaning"), served),
        table(("For each of", "Note"), [(code(*names), words) for words, names in shared.items()]),
        table(("Not served", "Why", "Nearest"), lacking),
        table(("Label", "How it differs"), other_labels),
    ]
