//! AMQP 0-9-1 frames, handshake and content assembly, with no I/O.
