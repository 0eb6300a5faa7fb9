"""What the tests of shovels, federation and moves share. A `site` is a Wardmq, or a RabbitMQ that acts like one."""

import itertools
from urllib.parse import quote

import pika
from pika.spec import Confirm
from wire import Wire, properties, publish_frames

from harness import eventually, web


def api(site, verb, path, body=None, user="guest"):
    return web.send(verb, f"{site.http_url}/api/{path}", body, web.basic(user, site.password(user)))


def keys(**fields):
    return {key.replace("_", "-"): value for key, value in fields.items()}


def put_shovel(site, name, user="guest", **fields):
    value = keys(**{"src_uri": "amqp://", "dest_uri": "amqp://"} | fields)
    return api(site, "PUT", f"parameters/shovel/%2F/{quote(name, safe='')}", {"value": value}, user)


def shovel(site, name, user="guest"):
    return next((each for each in api(site, "GET", "shovels", user=user).checked().json() if each["name"] == name), {})


def expect_shovel(site, name, state, reason="", user="guest"):
    def seen():
        found = shovel(site, name, user)
        return (found.get("state"), reason if reason in found.get("reason", "") else found.get("reason"))

    eventually(seen, (state, reason))


def federate(site, upstream, name, apply_to, **fields):
    """Makes `name` on `site` fetch from `upstream`, which is a URI."""
    api(site, "PUT", "parameters/federation-upstream/%2F/up", {"value": keys(uri=upstream, **fields)}).checked()
    policy = {"pattern": f"^{name}$", "apply-to": apply_to, "definition": {"federation-upstream": "up"}}
    api(site, "PUT", f"policies/%2F/{name}", policy).checked()


def link_states(site, user="guest"):
    return [each["status"] for each in api(site, "GET", "federation-links", user=user).checked().json()]


def fill(site, queue, numbers, user="guest", namespace="/"):
    """Publishes each number as a persistent message, and waits for all confirms."""
    wire = Wire(pika.URLParameters(site.url(user, namespace=namespace)))
    wire.authenticate()
    wire.tune()
    wire.open()
    wire.call(Confirm.Select())
    frames = [publish_frames(queue, str(number).encode(), properties(delivery_mode=2)) for number in numbers]
    wire.write(*itertools.chain(*frames))
    assert all(wire.confirms(len(frames)))
    wire.sock.close()


def ready(channel, queue):
    return channel.queue_declare(queue, passive=True).method.message_count


def take(channel, queue, count=None):
    """Removes `count` messages, or those that are ready now, and returns each one's delivery, properties and body."""
    count, taken = ready(channel, queue) if count is None else count, []

    def receive(_, method, props, body):
        taken.append((method, props, body))

    reader = channel.connection.channel()
    reader.basic_qos(prefetch_count=min(count, 5000) or 1)
    reader.basic_consume(queue, receive)

    def have_all():
        reader.connection.process_data_events(0.05)
        if taken and len(taken) < count and taken[-1][0].delivery_tag > acked[0]:
            acked[0] = taken[-1][0].delivery_tag
            reader.basic_ack(acked[0], multiple=True)
        return len(taken) >= count

    acked = [0]
    eventually(have_all)
    if count:
        reader.basic_ack(taken[count - 1][0].delivery_tag, multiple=True)
    reader.close()
    return taken[:count]


def numbers(messages):
    return [int(body) for _, _, body in messages]


def take_until(channel, queue, last):
    """The numbers up to the first `last`, and all that are ready behind it."""
    found = []
    eventually(lambda: found.extend(numbers(take(channel, queue))) or last in found)
    return found


def first_of_each(found):
    """A link that starts again repeats what was not confirmed."""
    return list(dict.fromkeys(found))


def metric(site, name, **labels):
    lines = (
        web.send("GET", f"{site.http_url}/metrics", headers=web.basic("guest", "guest")).content.decode().splitlines()
    )
    wanted = [f'{key}="{value}"' for key, value in labels.items()]
    found = [line for line in lines if line.startswith(f"wardmq_{name}{{") and all(each in line for each in wanted)]
    return int(found[0].split()[-1]) if found else None
