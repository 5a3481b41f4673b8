"""Makes others' text safe to show: a character that acts or hides is written as <U+001B>.

The pipeline and the store keep names as they came. `escaped` is applied once, to what the sampler
publishes and to what is read from the store for a report. `clean` is for all other text, such as
a whole line of output, and can be applied any number of times.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

import msgspec

T = TypeVar("T")

# Unicode's controls, surrogates, line separators, annotation marks and Default_Ignorable_Code_Point
_HIDDEN = (
    r"\x00-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f"
    r"\u2028-\u202e\u2060-\u206f\u3164\ud800-\udfff\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb"
    r"\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff"
)
_VISIBLE = rf"[^ -~{_HIDDEN}]"  # and not ASCII, which nothing below changes the look of
_JOINER = r"[\u200c\u200d]"
_SELECTOR = r"[\u180b-\u180f\ufe00-\ufe0f\U000e0100-\U000e01ef]"
_UNSPACED_SCRIPT = r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17b3\u17b6-\u17ff]"
# Where one of those characters is part of ordinary spelling.
_SPELLINGS = (
    rf"(?<={_VISIBLE})(?:{_SELECTOR}{_JOINER}?|{_JOINER})",  # emoji, CJK variants, Indic scripts
    rf"{_JOINER}(?={_VISIBLE})",  # a Persian suffix on a Latin word
    rf"(?<={_UNSPACED_SCRIPT})\u200b(?={_UNSPACED_SCRIPT})",  # Thai, Lao, Burmese and Khmer
    r"(?<=[0-9#*])\ufe0f(?=\u20e3)",  # a keycap
    r"(?<=\U0001f3f4)[\U000e0030-\U000e007a]{3,7}\U000e007f",  # a region's flag
)
_HIDDEN_OR_SPELLING = re.compile(rf"(?=[{_HIDDEN}])(?:({'|'.join(_SPELLINGS)})|.)", re.DOTALL)


def clean(value: T) -> T:
    """Takes a string, or structs and collections with strings in them."""
    return cast(T, _rewritten(value, _clean))


def escaped(value: T) -> T:
    """As `clean`, but two strings never become one, even if one imitates the other's escapes."""
    return cast(T, _rewritten(value, lambda text: _clean(text.replace("<U+", "<U+003C>U+"))))


def escaped_unless_clean(answer: T) -> T:
    """For another exporter's answer. One hidden character shows that none of it was escaped."""
    return answer if clean(answer) == answer else escaped(answer)


def one_line(message: str) -> str:
    """For an error, whose line breaks are only layout."""
    return _clean(" ".join(message.split()))


def _clean(text: str) -> str:
    if text.isascii() and text.isprintable():
        return text
    return _HIDDEN_OR_SPELLING.sub(lambda found: found[1] or f"<U+{ord(found[0]):04X}>", text)


def _rewritten(value: Any, rewrite: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return rewrite(value)
    if not isinstance(value, msgspec.Struct | Mapping | list | tuple) or _is_plain(value):
        return value
    if isinstance(value, msgspec.Struct):
        fields = msgspec.structs.asdict(value)
        return msgspec.structs.replace(value, **_rewritten(fields, rewrite))
    if isinstance(value, Mapping):
        return {_rewritten(key, rewrite): _rewritten(each, rewrite) for key, each in value.items()}
    items = [_rewritten(each, rewrite) for each in value]
    return items if isinstance(value, list) else tuple(items)


def _is_plain(value: object) -> bool:
    """Nearly every snapshot is, and encoding one is far quicker than walking it."""
    try:
        encoded = msgspec.json.encode(value)
    except UnicodeEncodeError:  # a lone surrogate
        return False
    # JSON writes each control character but DEL with a backslash.
    return encoded.isascii() and not any(mark in encoded for mark in (b"\\", b"\x7f", b"<U+"))
