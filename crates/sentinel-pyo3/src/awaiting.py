"""The asyncio side of `await pending`. A loop has one bell, however many tasks are waiting."""

import asyncio
import itertools
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

keys = itertools.count()


class Waiters:
    """The tasks of one loop that wait for commands."""

    def __init__(self, loop: asyncio.AbstractEventLoop, bell: Any) -> None:
        self.bell = bell
        self.futures: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(bell.fileno(), self.wake)

    def wake(self) -> None:
        for key in self.bell.take():
            future = self.futures.get(key)
            if future is not None and not future.done():
                future.set_result(None)


loops: WeakKeyDictionary[asyncio.AbstractEventLoop, Waiters] = WeakKeyDictionary()


async def result(pending: Any, new_bell: Callable[[], Any]) -> Any:
    loop, key = asyncio.get_running_loop(), next(keys)
    if loop not in loops:
        loops[loop] = Waiters(loop, new_bell())
    waiters = loops[loop]
    while (_watch := pending._watch(waiters.bell, key)) is not None:
        waiters.futures[key] = loop.create_future()
        try:
            await waiters.futures[key]
        finally:
            del waiters.futures[key]
    return pending.wait()
