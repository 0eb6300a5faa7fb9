"""aio-pika's robust connection, which declares and consumes again by itself."""

import asyncio

import aio_pika
import pytest
from aio_pika.patterns import RPC

from harness import PATIENCE


def run(work):
    asyncio.run(asyncio.wait_for(work(), 2 * PATIENCE))


@pytest.mark.parametrize("crash", [False, True], ids=["restart", "crash"])
def test_robust_connection_goes_on_across_a_restart(wardmq, crash):
    wardmq.add_user("shop", "apps")

    async def work():
        async with await aio_pika.connect_robust(wardmq.url("shop"), reconnect_interval=0.1) as connection:
            back = asyncio.Event()
            connection.reconnect_callbacks.add(lambda *_: back.set())
            channel = await connection.channel()
            await channel.set_qos(prefetch_count=10)
            exchange = await channel.declare_exchange("events", "fanout", durable=True)
            kept, live = asyncio.Queue(), asyncio.Queue()
            for name, inbox, flags in ("kept", kept, {"durable": True}), ("live", live, {"exclusive": True}):
                queue = await channel.declare_queue(name, **flags)
                await queue.bind(exchange)
                await queue.consume(inbox.put)

            await exchange.publish(aio_pika.Message(b"before", delivery_mode=2), "")
            assert [(await inbox.get()).body for inbox in (kept, live)] == [b"before"] * 2

            await asyncio.to_thread(wardmq.restart, crash)
            await back.wait()
            again = await kept.get()
            assert (again.body, again.redelivered) == (b"before", True)
            await again.ack()
            await exchange.publish(aio_pika.Message(b"after"), "")
            assert [(await inbox.get()).body for inbox in (kept, live)] == [b"after"] * 2

    run(work)


def test_rpc_pattern(wardmq):
    wardmq.add_user("shop", "apps")

    async def multiply(a, b):
        return a * b

    async def work():
        async with await aio_pika.connect(wardmq.url("shop")) as connection:
            server, client = [await RPC.create(await connection.channel()) for _ in range(2)]
            await server.register("multiply", multiply, auto_delete=True)
            assert await asyncio.gather(*(client.proxy.multiply(a=n, b=2) for n in range(5))) == [0, 2, 4, 6, 8]

    run(work)
