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
_IN_A_VARIABLE = f"This kind of variable cannot rename it. {RELABEL_INSTEAD}"
_ODD_NAME = "Its name is written in a way that cannot be rewritten."


class NotMechanicalError(Exception):
    """Its message is the cause, for people."""


def rewrite(query: ParsedQuery, outcome: Outcome, must_stay_a_selector: bool) -> list[Edit]:
    edits = []
    for use in outcome.uses:
        # Some of the team's GPUs have the metric, and others need another sensor.
        is_for_some = any(
            other.selector is use.selector and other.is_changed != use.is_changed
            for other in outcome.uses
        )
        if is_for_some and not use.is_changed and use.selector.name:
            continue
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
        if renames and must_stay_a_selector:
            raise NotMechanicalError(_IN_A_VARIABLE)
        if use.served.peer is DCGM:
            edits += _for_dcgm(query.text, use, renames, must_stay_a_selector)
        else:
            edits += _for_amd(query.text, use, renames, is_for_some, must_stay_a_selector)
    return edits


def _for_dcgm(
    text: str, use: SelectorUse, renames: Mapping[str, str], is_selector: bool
) -> list[Edit]:
    # Listing both names would also take in the NVIDIA nodes that have the stand-in.
    is_only_ours = use.served.metric.name == xid.NAME
    if not (renames or use.is_zero) and (is_only_ours or is_selector):
        both = f'__name__=~"{use.selector.name}|{use.served.metric.name}"'
        return _with_name_matcher(use.selector, both)
    if is_selector:
        raise NotMechanicalError(_IN_A_VARIABLE)
    return _with_twin(text, use, renames)


def _for_amd(
    text: str, use: SelectorUse, renames: Mapping[str, str], keeps_name: bool, is_selector: bool
) -> list[Edit]:
    """Whoever leaves AMD's exporter needs only our series, so the selector changes in place."""
    selector, labels = use.selector, _with_labels(use.selector, renames)
    sensor = [_with_sensor(use)] if use.is_changed else []
    is_absent = selector.call and selector.call.function.startswith("absent")
    if not renames and not keeps_name:
        return sensor
    if not renames and (is_selector or is_absent):
        name = text[sensor[0].start : sensor[0].end]
        return _with_name_matcher(selector, f'__name__=~"{name}|{sensor[0].text}"')
    start, end = _smallest_vector(selector)
    opening, closing = _label_copies(renames)
    if not keeps_name:
        return [Edit(start, start, opening), *sensor, *labels, Edit(end, end, closing)]
    twin = _on_one_line(edited(text[start:end], shifted([*sensor, *labels], -start)))
    join = "or ignoring (hbm_index)" if selector.name.endswith("hbm_temperature") else "or"
    return [Edit(start, start, f"{opening}("), *labels, Edit(end, end, f" {join} {twin}){closing}")]


def _with_sensor(use: SelectorUse) -> Edit:
    """Gives the selector the served name, after the prefix as it was typed."""
    theirs = use.selector.name.removeprefix(use.served.prefix)
    for token in use.selector.tokens:
        if (name := token.text.strip("\"'`")).endswith(theirs):
            start = token.start + (token.kind == "string")
            return Edit(
                start, start + len(name), name.removesuffix(theirs) + use.served.metric.name
            )
    raise NotMechanicalError(_ODD_NAME)


def _with_twin(text: str, use: SelectorUse, renames: Mapping[str, str]) -> list[Edit]:
    """Makes `(theirs or ours)`, for a fleet that keeps its NVIDIA nodes."""
    selector = use.selector
    start, end = _smallest_vector(selector)
    own = _with_labels(selector, renames) + _with_matcher(selector, f'device=~"{OUR_DEVICES}"')
    if use.served.metric.name != selector.name:
        own += _with_name(selector, use.served.metric.name)
    twin = _on_one_line(edited(text[start:end], shifted(own, -start)))
    opening, closing = _label_copies(renames)
    return [
        Edit(start, start, "("),
        *_with_matcher(selector, f'device!~"{OUR_DEVICES}"'),
        Edit(end, end, f" or {opening}{'0 * ' * use.is_zero}{twin}{closing})"),
    ]


def _with_labels(selector: VectorSelector, renames: Mapping[str, str]) -> list[Edit]:
    tokens = (token for token in label_tokens(selector) if token.text in renames)
    return [Edit(token.start, token.end, renames[token.text]) for token in tokens]


def _label_copies(renames: Mapping[str, str]) -> tuple[str, str]:
    """What goes before and after a vector, to give it their labels as copies of ours."""
    closing = "".join(f', "{theirs}", "$1", "{ours}", "(.*)")' for theirs, ours in renames.items())
    return "label_replace(" * len(renames), closing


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
    raise NotMechanicalError(_ODD_NAME)


def _on_one_line(text: str) -> str:
    """Less its comments."""
    tokens = tokens_of(text)
    ends = [tokens[0].start, *(token.end for token in tokens)]
    spaced = zip(tokens, ends, strict=False)
    return "".join((" " if token.start > end else "") + token.text for token, end in spaced)
