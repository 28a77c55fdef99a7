//! The real binary, its state directory and librdkafka, between embedded warehouses.

mod commands;
mod configuration;
mod event_log;
mod harness;
mod protection;
mod stored_state;
mod transport;
