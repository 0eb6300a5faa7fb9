//! An AMQP 0-9-1 broker for organisations where many teams share one broker.
