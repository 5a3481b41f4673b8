"""Turns what people type into settings, or into one line that says what is wrong."""

import difflib
import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple, TypeVar, get_args, get_origin, get_type_hints

import msgspec

from rocm_exporter._helpers import spellings
from rocm_exporter.settings import AUTO, OFF, Section, SettingsError

# These take `off`. Turned on, each has its default.
SWITCHED = ("kmsg", "docker_socket", "kubelet_logs", "kubelet_socket", "listen", "state_dir")
# These are off until they are given a place.
OFF_BY_DEFAULT = ("device_plugin_socket", "url", "fleet_url")

S = TypeVar("S", bound=Section)


class Setting(NamedTuple):
    """One setting, with its spellings as a key, a flag and a variable."""

    path: tuple[str, ...]
    kind: Any  # its type
    default: object
    description: str
    flag: str | None
    metavar: str

    @property
    def key(self) -> str:
        return ".".join(self.path)

    @property
    def variable(self) -> str:
        return "_".join(("ROCM_EXPORTER", *self.path)).upper()

    def understand(self, value: object) -> object:
        """The value as we spell it, from any of the ways in which people do."""
        if self.key.endswith("_socket"):
            value = spellings.socket_path(value)
        if value is None:
            return None
        if self.key in SWITCHED or self.key in OFF_BY_DEFAULT:
            return self._place(value)
        if _is_duration(self.key):
            return spellings.seconds(value)
        if self.kind is bool:
            return spellings.truth(value)
        if self.kind in (int, float, int | None, float | None):
            return spellings.number(value)
        if get_origin(self.kind) is Literal:
            return spellings.choice(value, get_args(self.kind))
        if get_origin(self.kind) is tuple:
            return spellings.words(value)
        return value

    def _place(self, value: object) -> object:
        """A path or an address, unless it is a word for on or off."""
        if self.key == "state_dir" and (
            str(value).lower() == AUTO or spellings.truth(value) is True
        ):
            return AUTO  # which is not the library's default
        is_on = True if str(value).lower() == AUTO else spellings.truth(value)
        if not isinstance(is_on, bool):
            return value
        if self.key in SWITCHED:
            return self.default if is_on else OFF
        if is_on and self.key == "device_plugin_socket":
            return AUTO
        if is_on:
            raise SettingsError(f"{self.key}: has no default, so say where, instead of {value!r}")
        return None


def declared(section: type[Section], parent: tuple[str, ...] = ()) -> Iterator[Setting]:
    hints = get_type_hints(section, include_extras=True)
    for field in msgspec.structs.fields(section):
        path = (*parent, field.name)
        if isinstance(field.default, Section):
            yield from declared(type(field.default), path)
        else:
            kind, meta = get_args(hints[field.name])
            yield Setting(path, kind, field.default, meta.description, **meta.extra)


def validate(values: Mapping[str, object], section: type[S]) -> S:
    """Takes settings as people type them. Values may be strings, and keys may have dots."""
    settings = _by_key(section)
    nested: dict[str, Any] = {}
    for key, value in dotted(values, section).items():
        if key not in settings:
            raise SettingsError(_unknown(key, section))
        *parents, name = settings[key].path
        target = nested.setdefault(parents[0], {}) if parents else nested
        target[name] = settings[key].understand(value)
    return convert(nested, section)


def dotted(values: Mapping[str, object], section: type[Section]) -> dict[str, object]:
    """The keys of a group, such as `health`, each as `health.KEY`."""
    groups = {setting.path[0] for setting in _by_key(section).values() if len(setting.path) > 1}
    flat = {key: value for key, value in values.items() if key not in groups}
    for group in sorted(groups & values.keys()):
        members = values[group] or {}
        if isinstance(members, Section):
            members = msgspec.structs.asdict(members)
        if not isinstance(members, Mapping):
            raise SettingsError(f"{group}: expected indented lines of `key: value`")
        for name, value in members.items():
            if f"{group}.{name}" in flat:
                raise SettingsError(f"'{group}.{name!s:.80}' is set twice")
            flat[f"{group}.{name}"] = value
    return flat


def convert(values: Mapping[str, object], section: type[S]) -> S:
    """For a format that is not ours to widen. Numbers may be strings."""
    try:
        return msgspec.convert(values, section, strict=False)
    except msgspec.ValidationError as error:
        raise SettingsError(_explain(str(error), values, section)) from None


def _is_duration(key: str) -> bool:
    return key in ("interval", "deadline", "fleet_interval") or key.endswith("_seconds")


@functools.cache
def _by_key(section: type[Section]) -> dict[str, Setting]:
    return {setting.key: setting for setting in declared(section)}


def _unknown(key: str, section: type[Section]) -> str:
    close = difflib.get_close_matches(str(key), _keys(section), 1)
    return f"unknown setting {key!r:.80}" + (f"; did you mean {close[0]!r}?" if close else "")


def _keys(section: type[Section]) -> list[str]:
    keys = []
    for field in msgspec.structs.fields(section):
        inner = _keys(type(field.default)) if isinstance(field.default, Section) else []
        keys += [field.name, *(f"{field.name}.{key}" for key in inner)]
    return keys


def _explain(message: str, values: Any, section: type[Section]) -> str:
    problem, _, place = message.partition(" - at `$.")
    place = place.rstrip("`")
    if unknown := re.match(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        return _unknown(f"{place}.{unknown[1]}".lstrip("."), section)
    if not place:
        return problem
    kind: Any = section
    for name in place.partition("[")[0].split("."):
        values, kind = values[name], get_type_hints(kind)[name]
    if problem.startswith("Invalid enum value "):
        choices = get_args(get_args(kind)[0] if get_origin(kind) is tuple else kind)
        listed = ", ".join(str(choice) for choice in choices if choice)
        wrong = problem.removeprefix("Invalid enum value ")
        return f"{place}: no such choice: {wrong:.80}; the choices are {listed}"
    problem = re.sub(r", got `\w+`|`", "", problem)
    if problem == "Expected float" and _is_duration(place):
        problem = "Expected seconds, or a duration such as 500ms, 5s or 10m"
    if problem in ("Expected str", "Expected str | null"):
        problem = "Expected text, and YAML reads [ ], { } or indented lines as something else"
    shown = f", got {values!r:.80}" if isinstance(values, str | int | float) else ""
    return f"{place}: {problem[0].lower()}{problem[1:120]}{shown}"
