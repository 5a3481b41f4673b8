"""The audit, on a small kernel tree written here. `make audit-kernels` runs it on real ones."""

import shutil

import pytest
from click.testing import CliRunner

from kernel_audit.__main__ import main
from kernel_audit.audit import read_sentences, undecided, unused_patterns
from kernel_audit.decisions import FOLDER, Decisions
from kernel_audit.log_calls import CORE_FILES, DRIVER

SOURCE = r"""
static int handle(struct amdgpu_device *adev)
{
    /* dev_err(adev->dev, "in a comment\n"); */
    dev_dbg(adev->dev, "for debugging\n");
    dev_err_ratelimited(adev->dev, "widget %d " "melted (%s)\n", count(a, b), hot ? "top" : "base");
    DRM_ERROR("ring %s timeout, in new words\n", ring->name);
    RAS_EVENT_LOG(adev, id, HW_ERR "bank 0x%04llx\n", bank);
    pr_warn("gear slipped\n");
}
"""


@pytest.fixture
def tree(tmp_path):
    files = dict.fromkeys(CORE_FILES, "") | {
        f"{DRIVER}/amdgpu/amdgpu.h": '#define pr_fmt(fmt) "amdgpu: " fmt\n',
        f"{DRIVER}/amdgpu/amdgpu_ras.c": SOURCE,
        f"{DRIVER}/display/dc.c": 'DRM_ERROR("a monitor flickers");',
    }
    for name, text in files.items():
        (tmp_path / "linux" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "linux" / name).write_text(text)
    return tmp_path / "linux"


def test_lists_new_sentences_as_their_kernel_prints_them(tree):
    listed = undecided(read_sentences(tree), Decisions())
    assert [(each.call.line, each.kind, each.samples[0]) for each in listed] == [
        (6, None, "amdgpu 0000:05:00.0: widget 2 melted (top)"),
        (6, None, "amdgpu 0000:05:00.0: widget 2 melted (base)"),
        (7, "ring_timeout", "[drm:handle [amdgpu]] *ERROR* ring name timeout, in new words"),
        (8, "ras_detail", "amdgpu 0000:05:00.0: {1}[Hardware Error]: bank 0x0002"),
        (9, None, "amdgpu: gear slipped"),
    ]


def test_a_recorded_sentence_is_listed_again_when_it_is_reworded(tree, tmp_path):
    folder = shutil.copytree(FOLDER, tmp_path / "decisions")
    Decisions(folder).record(sentence.fingerprint for sentence in read_sentences(tree))
    assert undecided(read_sentences(tree), Decisions(folder)) == []
    (tree / DRIVER / "amdgpu/amdgpu_ras.c").write_text(SOURCE.replace('"ring', '"Ring'))
    (listed,) = undecided(read_sentences(tree), Decisions(folder))
    assert (listed.wording, listed.kind) == ("Ring %s timeout, in new words", None)


def test_tells_of_patterns_that_match_nothing(tree):
    unused = unused_patterns(read_sentences(tree), Decisions())
    assert "GPU reset begin!" in unused
    assert not [each for each in unused if each.startswith((r"ring \S+ timeout", "Msg issuing"))]


def test_the_command(tree):
    result = CliRunner().invoke(main, [str(tree)])
    assert result.exit_code == 1
    assert result.output.endswith("6 sentences, 2 classed, 5 to decide on\n")
    assert "is not a kernel tree" in CliRunner().invoke(main, [str(tree / "drivers")]).output
