//! Namespaces, exchanges, queues, channels and connections.
