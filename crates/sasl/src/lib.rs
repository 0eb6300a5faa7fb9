//! SASL negotiation and the chain of login modules.
