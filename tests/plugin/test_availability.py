import pytest
from msgspec.structs import replace

from rocm_exporter import Feature, Snapshot
from rocm_exporter.simulator.cards import MI300X
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.profiles import PROFILES, boards
from rocm_exporter_backendai.availability import CORDONED, LOST, SICK, Availability
from rocm_exporter_backendai.boards import Survey
from tests.plugin.nodes import slots_of, survey_of
from tests.support.remembered import cordon


def test_a_board_that_has_lost_one_die_is_lost(make_node):
    node = make_node(PROFILES["mi250x"]()[:4])
    availability = Availability(slots_of(node))
    with FAULTS["gpus_missing"](node, node.gpus[1]):
        availability.note_survey(survey_of(node))
        assert availability.withheld == {node.gpus[0].serial: LOST}
    availability.note_survey(survey_of(node))
    assert availability.withheld == {}


def test_a_survey_that_failed_takes_no_board_away(make_node):
    availability = Availability(slots_of(make_node(boards(MI300X, 2))))
    availability.note_survey(Survey(problem="it hung", failed=True))
    assert availability.withheld == {}


@pytest.mark.parametrize(("fault", "why"), [("lost", LOST), ("ecc_uncorrectable", SICK)])
def test_only_a_reading_brings_a_board_back(lockstep, caplog, fault, why):
    rig = lockstep(boards(MI300X, 2))
    availability = Availability(slots_of(rig.node))
    rig.sample()
    with FAULTS[fault](rig.node, rig.gpu):
        for snapshot in (rig.run(10), Snapshot(interval_seconds=5), rig.sample()):
            availability.note_snapshot(snapshot)
            assert availability.withheld == {rig.gpu.serial: why}
    availability.note_snapshot(rig.run(60))
    assert availability.withheld == {}
    assert caplog.text.count("is not offered") == 1


def test_a_board_that_comes_after_the_start_is_known_and_has_no_slot(make_node, caplog):
    node = make_node(boards(MI300X, 2))
    with FAULTS["gpus_missing"](node, node.gpus[0]):
        slots = slots_of(node)
    availability = Availability(slots)
    for _ in range(2):
        availability.note_survey(survey_of(node))
    assert slots.named(node.gpus[0].serial) and [*slots.devices] == [node.gpus[1].serial]
    assert caplog.text.count("restart the agent to offer it") == 1


def test_a_cordon_holds_while_a_sampler_with_no_store_stands_in(lockstep, new_root):
    exporter = lockstep(boards(MI300X, 2), rocm=None, state_dir=str(new_root() / "state"))
    own = lockstep(boards(MI300X, 2), rocm=None)
    availability = Availability(slots_of(own.node), withhold_unhealthy=False)

    def served():
        snapshot = exporter.sample()
        state = replace(snapshot.exporter, features={"store": Feature(True)})
        return replace(snapshot, exporter=state)

    exporter.run(10)
    cordon(exporter)
    for snapshot in (served(), own.run(10)):
        availability.note_snapshot(snapshot)
        assert availability.withheld == {own.gpu.serial: CORDONED}
    cordon(exporter, is_undo=True)
    availability.note_snapshot(served())
    assert availability.withheld == {}
