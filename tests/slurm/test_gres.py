"""Which GPUs the numbers in SLURM_JOB_GPUS stand for."""

from dataclasses import replace

import pytest

from rocm_exporter.simulator import cards
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.slurm.conf import expand, read_node_conf
from rocm_exporter.slurm.environment import parse_environment
from rocm_exporter.slurm.notes import present_gpus
from rocm_exporter.slurm.places import devices_of
from tests.support.holders import slurmd_environment

NODE = "gpu-07"


@pytest.fixture
def node(make_node):
    return make_node(boards(cards.MI300X, 4))


def render(node, *indexes):
    return ",".join(f"/dev/dri/renderD{128 + node.gpus[index].minor}" for index in indexes)


def devices(node, folder, numbers, gres, slurm="", **variables):
    """What the job holds, and what the hook said."""
    (folder / "slurm.conf").write_text(slurm)
    if gres is not None:
        (folder / "gres.conf").write_bytes(gres.encode())
    environment = slurmd_environment(7, numbers, conf=folder / "slurm.conf")
    environment |= {"SLURMD_NODENAME": NODE} | variables
    said, sysfs = [], node.settings["sysfs"]
    conf, gpus = read_node_conf(environment, said.append), present_gpus(sysfs, 0)
    found = devices_of(parse_environment(environment), gpus, conf, sysfs, said.append)
    return found, " ".join(said)


def mapped(node, *arguments, **variables):
    """The GPUs' indexes, and what the hook said."""
    found, said = devices(node, *arguments, **variables)
    addresses = [gpu.address for gpu in node.gpus]
    return [addresses.index(gpu) for gpu, _ in found.places], said


def test_a_number_is_a_position_in_gres_conf(node, tmp_path):
    gres = f"Name=gpu File={render(node, 3)}\nName=gpu File={render(node, 1, 2)}\n"
    assert mapped(node, tmp_path, [0, 2], gres) == ([3, 2], "")


def test_a_file_as_people_save_it(node, tmp_path):
    (tmp_path / "own.conf").write_text(f'name = GPU \\\n  file="{render(node, 2)}" # the good one')
    gres = (
        f"\ufeff# GPUs\r\nNodeName=gpu-[01-06,08] Name=gpu File={render(node, 0)}\r\n"
        f"Include own.conf\r\nNodeName=gpu-[07-09] Name=gpu File={render(node, 1)}\r\n"
        "Name=shard Count=8\r\n"
    )
    assert mapped(node, tmp_path, [0, 1], gres) == ([2, 1], "")


def test_slurm_conf_orders_the_types(node, tmp_path):
    gres = f"Name=gpu Type=a File={render(node, 0, 1)}\nName=gpu Type=b File={render(node, 2, 3)}"
    slurm = f"NodeName={NODE} Gres=gpu:b:1,gpu:a:2"
    assert mapped(node, tmp_path, [0, 1, 2], gres, slurm) == ([2, 0, 1], "")


def test_autodetection_goes_by_pci_order_whatever_the_files_order(node, tmp_path):
    gres = f"AutoDetect=rsmi\nName=gpu File={render(node, 3, 1)}"
    assert mapped(node, tmp_path, [0, 1], gres) == ([1, 3], "")
    assert mapped(node, tmp_path, [2], "AutoDetect=rsmi") == ([2], "")


@pytest.mark.parametrize("value", ["rsmi", "RSMI", '"rsmi"', "rsmi,off", "full", "amd"])
@pytest.mark.parametrize(
    "form", ["AutoDetect={}", "AutoDetect=nvml\nNodeName=gpu-[01-09] AutoDetect={}"]
)
def test_each_detector_of_amds_gpus(node, tmp_path, form, value):
    slurm = f"NodeName={NODE} Gres=gpu:4"
    assert mapped(node, tmp_path, [1, 3], form.format(value), slurm) == ([1, 3], "")


def test_slurms_own_detector_pairs_a_render_node_with_its_card(node, tmp_path):
    gpus = present_gpus(node.settings["sysfs"], 0)
    pairs = [",".join(gpus[node.gpus[index].address].partitions[0]) for index in (3, 1)]
    gres = "AutoDetect=amd\n" + "".join(f"Name=gpu MultipleFiles={pair}\n" for pair in pairs)
    assert mapped(node, tmp_path, [0, 1], gres) == ([1, 3], "")


@pytest.mark.parametrize(
    "line",
    [
        *(f"AutoDetect={value}" for value in ("nvml", "nvidia", "oneapi", "nrt", "tpu", "off")),
        "AutoDetect=rsmi,nvml",
        "AutoDetect=mistyped",
        "Name=nic AutoDetect=rsmi",
        f"NodeName={NODE} AutoDetect=off\nAutoDetect=rsmi",
    ],
)
def test_where_nothing_detects_them_the_files_count_as_listed(node, tmp_path, line):
    gres = f"{line}\nName=gpu File={render(node, 3, 1)}"
    assert mapped(node, tmp_path, [0, 1], gres) == ([3, 1], "")


@pytest.mark.parametrize(
    ("flags", "gpus"), [("", [3, 1]), ("Flags=amd_gpu_env,opencl_env", [1, 3])]
)
def test_the_variables_of_every_vendor_show_that_rocm_smi_is_missing(node, tmp_path, flags, gpus):
    gres = f"AutoDetect=rsmi\nName=gpu File={render(node, 3, 1)} {flags}"
    variables = dict.fromkeys(("ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"), "0,1")
    assert mapped(node, tmp_path, [0, 1], gres, **variables) == (gpus, "")


@pytest.mark.parametrize(("vendor", "gpus"), [("CUDA", []), ("ROCR", [0])])
def test_full_detection_stops_at_nvidias_gpus(node, tmp_path, vendor, gpus):
    variables = {f"{vendor}_VISIBLE_DEVICES": "0"}
    assert mapped(node, tmp_path, [0], "AutoDetect=full", **variables)[0] == gpus


def test_another_vendors_detected_gpus_come_first(node, tmp_path):
    gres = f"AutoDetect=nvml\nName=gpu Type=mi File={render(node, 3, 1)}"
    slurm = f"NodeName={NODE} Gres=gpu:mi:2,gpu:h100:2"
    assert mapped(node, tmp_path, [2, 3], gres, slurm) == ([1, 3], "")


@pytest.mark.parametrize(
    ("detector", "count", "places"),
    [
        ("rsmi", 8, [(0, 1), (1, 0)]),
        ("full", 8, [(0, 1), (1, 0)]),
        ("full", 2, [(1, 0)]),
        ("amd", 2, [(1, 0)]),
    ],
)
def test_only_rocm_smi_counts_partitions(make_node, tmp_path, detector, count, places):
    node = make_node(boards(replace(cards.MI300X, table="1.9"), 2, partitions=4))
    slurm = f"NodeName={NODE} Gres=gpu:{count}"
    found, _ = devices(node, tmp_path, [1, 4], f"AutoDetect={detector}", slurm)
    assert found.places == tuple((node.gpus[gpu].address, part) for gpu, part in places)
    assert found.gpu_fractions == (0.25,) * len(places)


@pytest.mark.parametrize(
    ("gres", "in_slurm_conf", "numbers", "fraction"),
    [
        ("", "shard:32", [1], 2 / 8),
        ("", "shard:mi:1K", [1], 2 / 256),
        ("Name=shard Count=18", "", [1], 2 / 4),
        ("Name=shard Count=18", "", [2], 2 / 5),
        ("Name=shard Count=8 File={0}\nName=shard Count=32 File={1},{2}", "shard:40", [2], 2 / 16),
        ("", "shard:32", [0, 1], 2 / 16),
    ],
)
def test_a_shards_size(node, tmp_path, gres, in_slurm_conf, numbers, fraction):
    gres = "AutoDetect=rsmi\n" + gres.format(*(render(node, index) for index in range(3)))
    arguments = node, tmp_path, numbers, gres, f"NodeName={NODE} Gres=gpu:4,{in_slurm_conf}"
    told, untold = devices(*arguments, SLURM_SHARDS_ON_NODE="2")[0], devices(*arguments)[0]
    assert (told.shard_fraction, untold.shard_fraction, untold.may_share) == (fraction, None, True)


@pytest.mark.parametrize(
    ("gres", "why"),
    [(None, "No such file"), ("Include gres.conf", "includes itself"), ("", "lists none")],
)
def test_with_no_list_it_goes_by_pci_order_and_says_so(node, tmp_path, gres, why):
    gpus, said = mapped(node, tmp_path, [1], gres)
    assert gpus == [1]
    assert "PCI order" in said and why in said


@pytest.mark.parametrize("gres", ["Name=gpu File=/dev/nvidia[0-3]", "AutoDetect=nvml"])
def test_another_vendors_gpu_is_left_out(node, tmp_path, gres):
    gpus, said = mapped(node, tmp_path, [0], gres)
    assert gpus == []
    assert "not an AMD GPU" in said


def test_a_hostlist():
    assert expand("a[08-09,12]x[1-2],b") == [
        *("a08x1", "a08x2", "a09x1", "a09x2", "a12x1", "a12x2", "b")
    ]
