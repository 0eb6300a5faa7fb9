// Run by test_amqplib.py, with the broker's URL as its argument.
"use strict";

const assert = require("node:assert/strict");
const { randomBytes } = require("node:crypto");
const { once } = require("node:events");
const amqp = require("amqplib");

function take(channel, queue, count, options) {
  const messages = [];
  return new Promise((resolve, reject) => {
    const receive = (message) => {
      if (!options?.noAck) channel.ack(message);
      if (messages.push(message) === count) resolve(messages);
    };
    channel.consume(queue, receive, options).catch(reject);
  });
}

const cases = {
  async "work queue with confirms and prefetch"(channel) {
    await channel.assertQueue("work", { durable: true });
    const sent = Array.from({ length: 500 }, (_, n) => String(n));
    sent.forEach((body) => channel.sendToQueue("work", Buffer.from(body), { persistent: true }));
    await channel.waitForConfirms();
    await channel.prefetch(10);
    assert.deepEqual((await take(channel, "work", 500)).map((m) => String(m.content)), sent);
  },

  async "large messages on interleaved channels"(channel, connection) {
    const { queue } = await channel.assertQueue("", { exclusive: true });
    const bodies = [randomBytes(1 << 20), randomBytes(1 << 20)];
    const senders = await Promise.all(bodies.map(() => connection.createChannel()));
    senders.forEach((sender, n) => sender.sendToQueue(queue, bodies[n], { headers: { n } }));
    for (const message of await take(channel, queue, 2)) {
      assert.ok(message.content.equals(bodies[message.properties.headers.n]));
    }
  },

  async "topics, and a return"(channel) {
    await channel.assertExchange("logs", "topic");
    const { queue } = await channel.assertQueue("", { exclusive: true });
    await channel.bindQueue(queue, "logs", "*.error");
    const returned = once(channel, "return");
    for (const key of ["db.info", "db.error"]) channel.publish("logs", key, Buffer.from(key), { mandatory: true });
    assert.equal(String((await returned)[0].content), "db.info");
    assert.equal(String((await take(channel, queue, 1))[0].content), "db.error");
  },

  async "direct reply-to"(channel, connection) {
    const server = await connection.createChannel();
    await server.assertQueue("rpc");
    const replies = take(channel, "amq.rabbitmq.reply-to", 1, { noAck: true });
    await channel.checkQueue("rpc");
    channel.sendToQueue("rpc", Buffer.from("ping"), { replyTo: "amq.rabbitmq.reply-to" });
    const [request] = await take(server, "rpc", 1);
    server.sendToQueue(request.properties.replyTo, Buffer.from("pong"));
    assert.equal(String((await replies)[0].content), "pong");
  },

  async "an error costs only its channel"(channel, connection) {
    const doomed = await connection.createChannel();
    doomed.on("error", () => {});
    await assert.rejects(doomed.checkQueue("missing"), { code: 404 });
    assert.equal((await channel.checkQueue("work")).messageCount, 0);
  },
};

(async () => {
  const connection = await amqp.connect(`${process.argv[2]}?frameMax=4096`);
  for (const [name, run] of Object.entries(cases)) {
    await run(await connection.createConfirmChannel(), connection);
    console.log(`ok: ${name}`);
  }
  await connection.close();
})();
