//! A stand-in for Hive, for `demo` and the simulation: a metastore in memory, and a writer and a reader of text rows.
//! `tests/contract` holds it to what real Hive does.

mod metastore;
pub mod reader;
mod sandbox;
mod server;
pub mod writer;

pub use metastore::MemoryMetastore;
pub use sandbox::{Sandbox, TOPIC, Warehouse};
pub use server::Server;
