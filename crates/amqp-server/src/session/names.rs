//! RabbitMQ drops line breaks from the names in methods, so programs that read a name from a file work there.

use wardmq_broker::LINE_BREAKS;
use wardmq_protocol::methods::{AMQPClass, basic, exchange, queue};
use wardmq_protocol::short;
use wardmq_protocol::types::ShortString;

pub(super) fn strip_line_breaks(method: &mut AMQPClass) {
    use {basic::AMQPMethod as Basic, exchange::AMQPMethod as Exchange, queue::AMQPMethod as Queue};
    match method {
        AMQPClass::Basic(Basic::Consume(basic::Consume { queue, .. }) | Basic::Get(basic::Get { queue, .. }))
        | AMQPClass::Queue(
            Queue::Declare(queue::Declare { queue, .. })
            | Queue::Purge(queue::Purge { queue, .. })
            | Queue::Delete(queue::Delete { queue, .. }),
        ) => strip(queue),
        AMQPClass::Exchange(
            Exchange::Declare(exchange::Declare { exchange, .. }) | Exchange::Delete(exchange::Delete { exchange, .. }),
        ) => strip(exchange),
        AMQPClass::Queue(
            Queue::Bind(queue::Bind { exchange: source, queue: destination, .. })
            | Queue::Unbind(queue::Unbind { exchange: source, queue: destination, .. }),
        )
        | AMQPClass::Exchange(
            Exchange::Bind(exchange::Bind { source, destination, .. })
            | Exchange::Unbind(exchange::Unbind { source, destination, .. }),
        ) => {
            strip(source);
            strip(destination);
        }
        _ => {}
    }
}

fn strip(name: &mut ShortString) {
    if name.as_str().contains(LINE_BREAKS) {
        *name = short(&name.as_str().replace(LINE_BREAKS, ""));
    }
}
