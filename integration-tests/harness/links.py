"""The network between the nodes of a cluster, on loopback, where a test can cut it."""

import asyncio
import socket
import threading
from contextlib import suppress


class Links:
    """Relays each node's connections to each other node. Bytes on a cut link wait, as they would for TCP to resend."""

    def __init__(self) -> None:
        self._cut: set[tuple[str, str]] = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._servers: list[asyncio.Server] = []
        self.carried = bytearray()
        self.is_recording = False

    def open(self, caller: str, callee: str, port: int) -> int:
        """Returns the port at which `caller` finds `callee`, which listens on `port`."""

        async def relay(near_in: asyncio.StreamReader, near_out: asyncio.StreamWriter) -> None:
            with suppress(OSError, asyncio.CancelledError):
                await self._passable((caller, callee))
                far_in, far_out = await asyncio.open_connection("127.0.0.1", port)
                there, back = (
                    self._copy(near_in, far_out, (caller, callee)),
                    self._copy(far_in, near_out, (callee, caller)),
                )
                await asyncio.gather(there, back)
            near_out.close()

        listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        started = asyncio.start_server(relay, sock=listener)
        self._servers.append(asyncio.run_coroutine_threadsafe(started, self._loop).result())
        return int(listener.getsockname()[1])

    async def _passable(self, direction: tuple[str, str]) -> None:
        while direction in self._cut:
            await asyncio.sleep(0.01)

    async def _copy(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter, direction: tuple[str, str]) -> None:
        with suppress(OSError):
            sink.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := await source.read(1 << 16):
                await self._passable(direction)
                if self.is_recording:
                    self.carried += data
                sink.write(data)
                await sink.drain()
        await self._passable(direction)
        sink.close()

    def cut(self, sender: str, receiver: str) -> None:
        self._cut.add((sender, receiver))

    def mend(self) -> None:
        self._cut.clear()

    def close(self) -> None:
        async def end() -> None:
            for server in self._servers:
                server.close()
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

        self.mend()
        asyncio.run_coroutine_threadsafe(end(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
