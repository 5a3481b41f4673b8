"""What a program that imports the library can name, and what its type checker is told."""

import inspect
import re
import subprocess
import sys
from collections.abc import Sequence
from typing import get_args, get_type_hints

import rocm_exporter
from rocm_exporter import HealthKeywords, SamplerKeywords
from rocm_exporter.settings import FaultReason, SamplerSettings, Thresholds
from tests.support.components import CHECKOUT


def annotations_of(kind):
    yield from get_type_hints(kind).values()
    for name, member in inspect.getmembers(kind):
        function = member.fget if isinstance(member, property) else member
        if inspect.isfunction(function) and (name[0] != "_" or name.endswith("__")):
            yield from get_type_hints(function).values()


def our_classes_in(annotation):
    if isinstance(annotation, type) and annotation.__module__.startswith("rocm_exporter"):
        yield annotation
    for argument in get_args(annotation):
        yield from our_classes_in(argument)


def test_every_type_that_a_user_is_handed_is_exported():
    public = {getattr(rocm_exporter, name) for name in rocm_exporter.__all__}
    handed = {
        kind for each in public for hint in annotations_of(each) for kind in our_classes_in(hint)
    }
    assert handed == public - {rocm_exporter.Sampler, rocm_exporter.SettingsError}


def test_the_keywords_are_the_settings():
    """If this fails, give sources/keywords.py the setting that you have added."""
    as_given = {Thresholds: HealthKeywords, tuple[str, ...]: Sequence[str]}
    as_given[tuple[FaultReason, ...]] = Sequence[str]
    for keywords, settings in ((SamplerKeywords, SamplerSettings), (HealthKeywords, Thresholds)):
        expected = {key: as_given.get(kind, kind) for key, kind in get_type_hints(settings).items()}
        assert get_type_hints(keywords) == expected
        assert not keywords.__required_keys__


def test_mypy_finds_a_users_mistakes(tmp_path):
    program = """from rocm_exporter import Gpu, Sampler
gpus: tuple[Gpu, ...] = Sampler(interval=1, container_labels=["a"]).snapshot.gpus
Sampler(source="sysfs", health={"retired_pages": 9})
Sampler(intervall=1)
Sampler(interval=[1])
Sampler(source="sys")
Sampler(health={"retired_page": 9})
from rocm_exporter import Smapler
"""
    (tmp_path / "program.py").write_text(program)
    command = [sys.executable, "-m", "mypy", tmp_path / "program.py"]
    said = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, check=False).stdout
    assert set(re.findall(r"program\.py:(\d+): error", said)) == set("45678"), said
