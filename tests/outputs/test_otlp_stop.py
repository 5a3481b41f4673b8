"""What the last push says, by which the rules tell a pool that shrinks from one that goes blind."""

import asyncio
from contextlib import suppress

import pytest

from rocm_exporter.model import Gpu, Snapshot
from rocm_exporter.outputs.output import outputs_of
from rocm_exporter.settings import ServeSettings
from tests.support.otlp import Receiver
from tests.support.secured import FixedSource
from tests.support.waiting import until


@pytest.mark.parametrize(("ending", "gpus"), [(asyncio.CancelledError, 0), (RuntimeError, 1)])
async def test_only_a_clean_stop_leaves_no_gpu_to_be_missed(ending, gpus):
    """A signal cancels the exporter's work."""
    receiver = Receiver()
    async with receiver.over_http() as url, FixedSource() as source:
        source._publish(Snapshot(sequence=2, interval_seconds=3600, gpus=(Gpu(address="a"),)))
        settings = ServeSettings(listen="off", otlp_names="prometheus", otlp_endpoint=url)
        [pusher] = outputs_of(settings)
        with suppress(ending):
            async with pusher.serving(source):
                await until(lambda: receiver.pushes)
                raise ending
    assert [each.one("amdgpu_exporter_pushed_gpus").value for each in receiver.pushes] == [1, gpus]
