"""How soon the exporter recovers, on the real libamd_smi, at the default deadline."""

import contextlib
import os
import signal
import time
from collections.abc import Callable

from benchmarks.load import empty_node, fill
from rocm_exporter import Snapshot
from rocm_exporter.simulator import cards
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.profiles import boards
from tests.support.processes import Exporter, animated, children

INTERVAL = 1  # the shorter it is, the harder are bounds that count in intervals


def main() -> None:
    with contextlib.ExitStack() as stack:
        node = stack.enter_context(empty_node(boards(cards.MI300X, 8)))
        fill(node)
        lock = stack.enter_context(animated(node, 0.25))
        exporter = stack.enter_context(Exporter.on(node, interval=INTERVAL))
        fault, gpu = contextlib.ExitStack(), node.gpus[0]

        def timed(what: str, act: Callable[[], object], done: Callable[[Snapshot], bool]) -> None:
            exporter.wait(lambda snapshot: snapshot.sequence and snapshot.age_seconds < 0.1)
            with lock:
                act()  # just after a sample, which is the worst moment
            began = time.time()
            exporter.wait(lambda snapshot: snapshot.time > began and done(snapshot))
            print(f"  {what}: {time.time() - began:.1f} s", flush=True)

        def fresh(count: int) -> Callable[[Snapshot], bool]:
            return lambda snapshot: (
                count
                == sum(each.up and (each.age_seconds or 0) < INTERVAL / 2 for each in snapshot.gpus)
            )

        def inject(name: str) -> Callable[[], object]:
            return lambda: fault.enter_context(FAULTS[name](node, gpu))

        def kill() -> None:
            os.kill(children(exporter.process.pid)[0], signal.SIGKILL)

        def partitioned(snapshot: Snapshot) -> bool:
            return bool(snapshot.gpus[0].partitions)

        print(f"recovery, at an interval of {INTERVAL} s")
        timed("the worker is killed, until all are fresh", kill, fresh(8))
        timed("a GPU hangs, until the others are fresh", inject("unresponsive"), fresh(7))
        time.sleep(7)
        timed("it answers again, until it is back", fault.close, fresh(8))
        time.sleep(3)
        timed("a GPU leaves, until that is seen", inject("lost"), fresh(7))
        timed("it returns, until it is read", fault.close, fresh(8))
        timed("a repartition, until it is seen", lambda: node.repartition(gpu, 8), partitioned)


if __name__ == "__main__":
    main()
