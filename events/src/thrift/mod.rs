//! Thrift as a tree of values, so that fields we do not know pass through unharmed.

pub mod binary;
pub mod json;
mod value;

pub use value::{Kind, Struct, Value};

/// Hive's deepest structure nests about ten levels.
const MAX_DEPTH: usize = 64;

fn too_deep() -> crate::DecodeError {
    crate::DecodeError::new(format!("Thrift value nests deeper than {MAX_DEPTH} levels"))
}
