"""A large message is read only once the disk has room for it."""

from pathlib import Path

from pika.spec import Basic, Confirm, Connection
from storage_support import PRIVATE_MOUNTS, connect, require_private_mounts
from wire import BODY, frame, header_frame, method_frame

MIB = 1 << 20


def test_a_large_message_waits_for_room_on_the_disk_while_small_ones_go_on(make_wardmq):
    require_private_mounts()
    wardmq = make_wardmq('[storage]\nmin_free_disk = "8 MiB"')
    folder = wardmq.data_dir / "messages"
    folder.mkdir(parents=True)
    script = 'mount -t tmpfs -o size=128m tmpfs "$0" && exec "$@"'
    wardmq.start("--dev", wrapper=[*PRIVATE_MOUNTS, "sh", "-c", script, str(folder)])
    filler = Path(f"/proc/{wardmq.pid}/root{folder}/filler")
    filler.write_bytes(bytes(80 * MIB))
    large, small = connect(wardmq), connect(wardmq)
    for wire in large, small:
        wire.call(Confirm.Select())
        wire.declare("q", durable=True)

    large.write(method_frame(Basic.Publish(routing_key="q")), header_frame(32 * MIB))
    assert "low on disk" in large.expect(Connection.Blocked, 0).method.reason
    small.publish("q")
    small.expect(Basic.Ack)

    filler.unlink()
    large.expect(Connection.Unblocked, 0)
    large.write(frame(BODY, 1, bytes(MIB // 16)) * 16 * 32)
    large.expect(Basic.Ack)
    assert small.declare("q", passive=True).message_count == 2
