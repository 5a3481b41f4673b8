"""The mechanical changes, as small edits that leave the rest of a query as it was typed."""

from collections.abc import Mapping

from rocm_exporter.metrics.compat import xid
from rocm_exporter.metrics.compat.dcgm_peer import DCGM, OUR_DEVICES
from rocm_exporter.migration.outcome import Outcome, SelectorUse
from rocm_exporter.migration.promql import ParsedQuery, VectorSelector, label_tokens, tokens_of
from rocm_exporter.migration.scalars import Edit, edited, shifted

RELABEL_INSTEAD = (
    "Give our series that label when you scrape them, and say so with `--target-label`. "
    "See docs/migration.md."
)


class NotMechanicalError(Exception):
    """Its message is the cause, for people."""


def rewrite(query: ParsedQuery, outcome: Outcome, must_stay_a_selector: bool) -> list[Edit]:
    edits = []
    for use in outcome.uses:
        # Every selector gets the labels, or the two sides of an operator would no longer pair up.
        renames = {
            theirs: ours
            for theirs in outcome.renamed_labels
            if (ours := use.served.peer.renamed_labels.get(theirs))
            and ours in use.served.metric.selector.labels
        }
        if not (renames or use.is_changed):
            continue
        if not use.selector.name:
            raise NotMechanicalError("A selector with no single name cannot be rewritten.")
        # Listing both names would also take in the NVIDIA nodes that have the stand-in.
        is_only_ours = use.served.metric.name == xid.NAME
        if not (renames or use.is_zero) and (is_only_ours or must_stay_a_selector):
            both = f'__name__=~"{use.selector.name}|{use.served.metric.name}"'
            edits += _with_name_matcher(use.selector, both)
        elif must_stay_a_selector:
            raise NotMechanicalError(f"This kind of variable cannot rename it. {RELABEL_INSTEAD}")
        else:
            edits += _with_twin(query.text, use, renames)
    return edits


def _with_twin(text: str, use: SelectorUse, renames: Mapping[str, str]) -> list[Edit]:
    """Makes `(theirs or ours)`. Whoever leaves AMD's exporter needs only ours."""
    selector, is_mixed = use.selector, use.served.peer is DCGM
    start, end = _smallest_vector(selector)
    own = [
        Edit(token.start, token.end, renames[token.text])
        for token in label_tokens(selector)
        if token.text in renames
    ]
    opening = "label_replace(" * len(renames) + ("0 * " if use.is_zero else "")
    closing = "".join(f', "{theirs}", "$1", "{ours}", "(.*)")' for theirs, ours in renames.items())
    if not is_mixed:
        return [Edit(start, start, opening), *own, Edit(end, end, closing)]
    own += _with_matcher(selector, f'device=~"{OUR_DEVICES}"')
    if use.served.metric.name != selector.name:
        own += _with_name(selector, use.served.metric.name)
    twin = _on_one_line(edited(text[start:end], shifted(own, -start)))
    return [
        Edit(start, start, "("),
        *_with_matcher(selector, f'device!~"{OUR_DEVICES}"'),
        Edit(end, end, f" or {opening}{twin}{closing})"),
    ]


def _smallest_vector(selector: VectorSelector) -> tuple[int, int]:
    """`or` and `label_replace` take no range, and would give `timestamp` another time."""
    call = selector.call
    if call and call.function.startswith("absent"):
        raise NotMechanicalError(f"`{call.function}` cannot take two selectors. {RELABEL_INSTEAD}")
    if call and (selector.has_range or call.function == "timestamp"):
        return call.start, call.end
    return selector.tokens[0].start, selector.end


def _with_matcher(selector: VectorSelector, matcher: str) -> list[Edit]:
    last = selector.tokens[-1]
    if last.text != "}":
        return [Edit(last.end, last.end, f"{{{matcher}}}")]
    before = selector.tokens[-2]
    return [Edit(before.end, before.end, matcher if before.text in ("{", ",") else f", {matcher}")]


def _with_name(selector: VectorSelector, name: str) -> list[Edit]:
    first = selector.tokens[0]
    if first.kind == "word":
        return [Edit(first.start, first.end, name)]
    return _with_name_matcher(selector, f'__name__="{name}"')


def _with_name_matcher(selector: VectorSelector, matcher: str) -> list[Edit]:
    tokens = selector.tokens
    first = tokens[0]
    if first.kind == "word" and len(tokens) == 1:
        return [Edit(first.start, first.end, f"{{{matcher}}}")]
    if first.kind == "word":
        comma = "" if tokens[2].text == "}" else ", "
        return [Edit(first.start, tokens[1].end, f"{{{matcher}{comma}")]
    # The name is in the braces, as `"name"` or as `__name__="name"`.
    for index, token in enumerate(tokens):
        if token.kind == "string" and token.text[1:-1] == selector.name:
            label = tokens[index - 2] if tokens[index - 1].text == "=" else token
            if label is token or "__name__" in label.text:
                return [Edit(label.start, token.end, matcher)]
    raise NotMechanicalError("Its name is written in a way that cannot be rewritten.")


def _on_one_line(text: str) -> str:
    """Less its comments."""
    tokens = tokens_of(text)
    ends = [tokens[0].start, *(token.end for token in tokens)]
    spaced = zip(tokens, ends, strict=False)
    return "".join((" " if token.start > end else "") + token.text for token, end in spaced)
