# Reads the shop's events about orders, and relies on Bunny to reconnect.
require "bunny"

$stdout.sync = true
channel = Bunny.new(ENV.fetch("BROKER_URL"), network_recovery_interval: 0.2).start.create_channel
events = channel.topic("shop.events", durable: true)
queue = channel.queue("mail.orders", durable: true).bind(events, routing_key: "order.*")
queue.subscribe(manual_ack: true) do |delivery, _properties, body|
  channel.ack(delivery.delivery_tag)
  puts "got #{delivery.routing_key} #{body}"
end
$stdin.read
