"""Runs a command's event loop, and ends it without waiting for a call that is stuck.

asyncio looks up host names on threads, which nothing can interrupt. With DNS down, its own would
hold the exit until the resolver gives up.
"""

import asyncio
import signal
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def run(work: Coroutine[None, None, T]) -> T:
    with asyncio.Runner() as runner:
        runner.get_loop().set_default_executor(_DaemonThreads())
        return runner.run(work)


def run_until_stopped(work: Coroutine[None, None, None], *also: signal.Signals) -> None:
    """SIGTERM, SIGHUP and the signals in `also` cancel the work, and let it clean up."""
    signals = [signal.SIGTERM, *also]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as `nohup` sets it
        signals.append(signal.SIGHUP)

    async def work_until_stopped() -> None:
        task = asyncio.create_task(work)

        def stop() -> None:
            if not task.cancelling():  # a second signal must not cut the clean-up short
                task.cancel()

        for number in signals:
            asyncio.get_running_loop().add_signal_handler(number, stop)
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()

    run(work_until_stopped())


class _DaemonThreads(ThreadPoolExecutor):
    """A thread for each call. It has no pool, but asyncio takes no other class."""

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()

        def call() -> None:
            try:
                future.set_result(fn(*args, **kwargs))
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=call, daemon=True).start()
        return future
