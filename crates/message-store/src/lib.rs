//! The durable log: topology, messages and acknowledgements.
