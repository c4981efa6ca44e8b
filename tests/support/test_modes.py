import asyncio
import threading

import minitransformer as mt

from ..helpers import leaf


def test_no_grad_belongs_to_one_thread():
    x, seen = leaf(1.0), []
    with mt.no_grad():
        thread = threading.Thread(target=lambda: seen.append((x * 2).requires_grad))
        thread.start()
        thread.join()
        seen.append((x * 2).requires_grad)
    assert seen == [True, False]
    assert (x * 2).requires_grad


def test_no_grad_covers_generators_and_coroutines_and_not_their_callers():
    x = leaf(1.0)

    @mt.no_grad()
    def numbers():
        sent = yield x * 2
        try:
            yield x * sent
        except KeyError:
            yield x * 5

    each = numbers()
    found = [next(each), x * 2, each.send(3), each.throw(KeyError())]
    assert [(y.item(), y.requires_grad) for y in found] == [(2, 0), (2, 1), (3, 0), (5, 0)]

    @mt.no_grad()
    async def later():
        await asyncio.sleep(0)
        return x * 2

    @mt.no_grad()
    async def stream():
        yield x * 2

    async def both():
        return [await later(), *[y async for y in stream()], x * 2]

    assert [y.requires_grad for y in asyncio.run(both())] == [False, False, True]
