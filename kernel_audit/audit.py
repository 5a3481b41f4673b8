"""Sets a kernel's sentences beside the patterns and the decisions."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from kernel_audit.decisions import Decisions, fingerprint
from kernel_audit.log_calls import LogCall, find_log_calls
from kernel_audit.printing import Printer
from rocm_exporter.health.kernel_messages import KernelMessage, classify
from rocm_exporter.health.kernel_patterns import PATTERNS


@dataclass(frozen=True)
class Sentence:
    tree: Path
    call: LogCall
    wording: str
    samples: list[str]
    messages: list[KernelMessage]  # of the samples that are classed

    @property
    def kind(self) -> str | None:
        return "/".join(sorted({message.kind for message in self.messages})) or None

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.wording, self.call.file, self.kind)


def read_sentences(tree: Path) -> Iterator[Sentence]:
    printer = Printer(tree)
    for call in find_log_calls(tree):
        for wording, samples in printer.lines(call).items():
            messages = [message for sample in samples if (message := classify(sample))]
            yield Sentence(tree, call, wording, samples, messages)


def undecided(sentences: Iterable[Sentence], decisions: Decisions) -> list[Sentence]:
    """Each once. One that is classed needs reading too: it may be a false alarm."""
    found: dict[str, Sentence] = {}
    for sentence in sentences:
        is_harmless = not sentence.kind and decisions.is_in_harmless_area(sentence.call)
        if not is_harmless and not decisions.has_reviewed(sentence.fingerprint):
            found.setdefault(sentence.fingerprint, sentence)
    return list(found.values())


def unused_patterns(sentences: Iterable[Sentence], decisions: Decisions) -> list[str]:
    used = {message.pattern for sentence in sentences for message in sentence.messages}
    wanted = used | decisions.kept_patterns
    return [pattern for _, _, pattern in PATTERNS if pattern not in wanted]
