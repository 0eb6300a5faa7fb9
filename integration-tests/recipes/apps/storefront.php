<?php
// Publishes each line as an event, on a connection of its own, as a web request would.
require '/usr/share/php/PhpAmqpLib/autoload.php';

use PhpAmqpLib\Connection\AMQPStreamConnection;
use PhpAmqpLib\Message\AMQPMessage;

$url = parse_url(getenv('BROKER_URL'));
while ($line = fgets(STDIN)) {
    [$key, $body] = explode(' ', trim($line));
    $connection = new AMQPStreamConnection(
        $url['host'], $url['port'], $url['user'], rawurldecode($url['pass']),
        connection_timeout: 30, read_write_timeout: 30,
    );
    $channel = $connection->channel();
    $channel->exchange_declare('shop.events', 'topic', durable: true, auto_delete: false);
    $channel->confirm_select();
    $channel->basic_publish(new AMQPMessage($body, ['delivery_mode' => 2]), 'shop.events', $key);
    $channel->wait_for_pending_acks();
    $connection->close();
    echo "$key $body: done\n";
}
