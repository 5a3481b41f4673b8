"""What is done to a fleet's boards, and the commands that ask about them."""

import datetime

from rocm_exporter.simulator.gpu import Firmware
from tests.support.one_shot import run_command
from tests.support.remembered import inflict, rebuild


def catch_up(fleet):
    """A reboot puts one node ahead of the others."""
    fleet.run(max(node.wall for node in fleet.nodes) - fleet.now + 5, step=float("inf"))


def talk(fleet):
    """Each node sends, takes in the answer, and sends what came of that."""
    catch_up(fleet)
    for _ in range(2):
        fleet.send()
        fleet.run(5)
    fleet.send()


def fail_and_reboot(node, reason="ecc_uncorrectable", index=0):
    gpu = node.node.gpus[index]
    inflict(node, reason, gpu)
    gpu.on_bus, gpu.firmware = True, Firmware.ANSWERS
    node.reboot()
    node.sample()


def swap(fleet, one, other, index=0, other_index=0):
    """Both are off meanwhile. Each says goodbye, unless the service is away."""
    serials = one.node.gpus[index].serial, other.node.gpus[other_index].serial
    catch_up(fleet)
    for node, place, serial in ((one, index, serials[1]), (other, other_index, serials[0])):
        rebuild(node, **{f"gpu{place}": {"serial": serial, "on_bus": True}})


def iso(unix_time):
    return datetime.datetime.fromtimestamp(unix_time, datetime.UTC).isoformat()


def ask(fleet, *arguments):
    env = {"ROCM_EXPORTER_REMOTE_TOKEN_FILE": str(fleet.token_file)}
    return run_command(*arguments, "--url", fleet.url, env=env)
