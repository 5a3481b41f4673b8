"""The lines that `rocm-exporter status` prints."""

from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.text import Text

from rocm_exporter.cli.terminal import hanging, plain
from rocm_exporter.model import DEGRADED, HEALTHY, UNHEALTHY
from rocm_exporter.views.cards import GpuCard
from rocm_exporter.views.holds import HoldView
from rocm_exporter.views.node import Overview
from rocm_exporter.views.tenants import ShareView

STYLES = {HEALTHY: "green", DEGRADED: "bold yellow", UNHEALTHY: "bold red"}
COLUMNS = "{:>3}  {:<12}  {:<9} {:>5} {:>9} {:>9} {:>7}{:1}{:>6}  "
SHARE_COLUMNS = "{:>3} {:>4} {:>11} {:>9} {:>7}  "
NIC_COLUMNS = "{:<{width}}  {:<7} {:<9} {:>9} {:>9} {:>9}  "
SHOWN_EVENTS = 10


def render(console: Console, node: Overview) -> Iterator[Text]:
    """What is wrong comes before who is there, since a screen may not hold it all."""
    parts = [plain(count.text, STYLES.get(count.state, "")) for count in node.counts]
    parts += [Text(f"{text} {name}") for name, text in node.totals.items()]
    heading = plain(node.hostname or "rocm-exporter", "bold")
    yield from hanging(console, "", Text("  ").join([heading, Text(", ").join(parts)]))
    if node.tenant:
        yield from hanging(console, "", plain(f"Only {node.tenant}", "bold"))
    for notice in node.notices:
        yield from hanging(console, "", plain(notice.text, "yellow"))
    for section in (
        _gpus(console, node),
        _findings(console, node),
        _tenants(console, node),
        _partitions(node),
        _nics(console, node),
        _holdings(console, "HELD AND IDLE", node.idle),
        _holdings(console, "ENDED IN THE LAST 5 MINUTES", node.ended),
        _events(console, node),
    ):
        if lines := list(section):
            yield from (Text(), *lines)


def _gpus(console: Console, node: Overview) -> Iterator[Text]:
    if not node.cards:
        return
    headings = ("GPU", "ADDRESS", "HEALTH", "UTIL", "MEMORY", "OF", "POWER", "", "TEMP")
    yield Text(COLUMNS.format(*headings) + "MODEL", "dim")
    scopes = set()
    for card in node.cards:
        load, memory, power, heat = card.figures
        size, mark = memory.detail.removeprefix("of ") or "-", "*" if power.scope else ""
        figures = load.text, memory.text, size, power.text, mark, heat.text
        row = plain(COLUMNS.format(card.index, card.address, card.state, *figures))
        row.highlight_words([card.state], STYLES.get(card.state, ""))
        last = plain(card.note, "yellow") if card.note else plain(_short_model(card))
        last.truncate(max(console.width - len(row), 8), overflow="ellipsis")
        yield row + last
        scopes.add(power.scope)
    yield from (Text(f"* The power of {scope}.", "dim") for scope in sorted(scopes) if scope)


def _short_model(card: GpuCard) -> str:
    return card.model.removeprefix("AMD ").removeprefix("Instinct ").removeprefix("Radeon ")


def _findings(console: Console, node: Overview) -> Iterator[Text]:
    serials = {card.address: f", serial {card.serial}" for card in node.cards if card.serial}
    for found in node.findings:
        words = f"{found.subject}: {found.reason}, {found.state}"
        words += ", acknowledged" if found.is_silenced else ""
        yield from hanging(console, "", plain(words, STYLES.get(found.state, "bold")))
        for line in (
            f"Since {found.since.date} ({found.since.age}){serials.get(found.gpu, '')}",
            found.evidence,
            found.outcome,
            f"Action: {found.action}. {found.advice}",
        ):
            yield from hanging(console, "  ", plain(line)) if line else ()
    for card in node.cards:
        if card.last_used_by:
            start = f"GPU {card.index} was last used by "
            yield from hanging(console, start, plain(card.last_used_by))
    for found in node.acknowledged:
        words = f"{found.subject}: {found.reason}, {found.acknowledgement}"
        yield from hanging(console, "", plain(words, "dim"))


def _tenants(console: Console, node: Overview) -> Iterator[Text]:
    def row(gpu: object, partition: object, share: ShareView, indent: str = "") -> Text:
        columns = (gpu, partition, share.utilization, share.memory, share.power)
        return plain(SHARE_COLUMNS.format(*columns) + indent, "dim" if indent else "")

    if not any(card.tenants for card in node.cards):
        return
    headings = SHARE_COLUMNS.format("GPU", "PART", "UTIL", "MEMORY", "POWER")
    yield Text(f"{headings}CONTAINER, PROCESS (~ marks an estimate)", "dim")
    for card in node.cards:
        for tenant in card.tenants:
            partition = "" if tenant.partition is None else tenant.partition
            seen = f", seen {tenant.last_seen.date}" if tenant.last_seen else ""
            name = plain(tenant.share.name, "bold") + plain(f" ({tenant.method}){seen}", "dim")
            yield from hanging(console, row(card.index, partition, tenant.share), name)
            for pid, process in tenant.processes.items():
                name = plain(f"PID {pid} {process.name}", "dim")
                yield from hanging(console, row("", "", process, "  "), name)
    for method, meaning in node.methods.items():
        yield from hanging(console, Text(f"{method}: ", "dim"), Text(meaning, "dim"))


def _partitions(node: Overview) -> Iterator[Text]:
    partitioned = [card for card in node.cards if card.partitions]
    # A sidecar has only its tenant's.
    indexes = sorted({partition.index for card in partitioned for partition in card.partitions})
    if partitioned:
        headings = "".join(f"{f'P{index}':>6}" for index in indexes)
        yield Text(f"GPU  {'MODE':<9}{headings}  UTILIZATION", "dim")
    for card in partitioned:
        loads = {partition.index: partition.utilization for partition in card.partitions}
        cells = "".join(f"{loads.get(index, ''):>6}" for index in indexes)
        yield plain(f"{card.index:>3}  {card.mode:<9}{cells}".rstrip())


def _nics(console: Console, node: Overview) -> Iterator[Text]:
    if not node.nics:
        return
    width = max(len(name) for name in ("NIC", *(nic.name for nic in node.nics)))
    headings = ("NIC", "LINK", "HEALTH", "SPEED", "SENDS", "RECEIVES")
    yield Text(NIC_COLUMNS.format(*headings, width=width) + "KIND", "dim")
    for nic in node.nics:
        cells = nic.name, nic.link, nic.state, nic.speed, nic.transmit, nic.receive
        row = plain(NIC_COLUMNS.format(*cells, width=width))
        if nic.state in STYLES:
            row.highlight_words([nic.state], STYLES[nic.state])
        last = plain(nic.detail)
        last.truncate(max(console.width - len(row), 8), overflow="ellipsis")
        yield row + last


def _holdings(console: Console, title: str, holdings: Sequence[HoldView]) -> Iterator[Text]:
    if holdings:
        yield Text(title, "dim")
    for each in holdings:
        words = f"{each.name} on {', '.join(each.places)}: {each.detail}"
        yield from hanging(console, "  ", plain(words))


def _events(console: Console, node: Overview) -> Iterator[Text]:
    if node.events:
        yield Text("RECENT EVENTS", "dim")
    for event in node.events[:SHOWN_EVENTS]:
        words = f"{event.subject} {event.event}: {event.message}"
        culprit = f"; by PID {event.pid} {event.culprit}" if event.culprit else ""
        outcome = f" ({event.outcome})" if event.outcome else ""
        yield from hanging(console, f"{event.time.date}  ", plain(words + culprit + outcome))
    if earlier := node.events[SHOWN_EVENTS:]:
        yield Text(f"... and {len(earlier)} earlier, which --json lists", "dim")
