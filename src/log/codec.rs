//! The stored form of every value: a format version, a bincode body, and a CRC-32 of both.
//!
//! bincode names no fields. Once a version is released, a stored type may gain enum variants at its end; any other
//! change needs a new version and a migration. `tests/daemon/stored_state.rs` holds a state directory of each version to that.

use serde::Serialize;
use serde::de::DeserializeOwned;

pub const FORMAT_VERSION: u8 = 1;

/// A second guard, behind the checksum, against a damaged length. A batch that bootstraps a wide table is large.
const MAX_VALUE_BYTES: usize = 64 << 30;

fn format() -> impl bincode::config::Config {
    bincode::config::standard().with_limit::<MAX_VALUE_BYTES>()
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = vec![FORMAT_VERSION];
    bincode::serde::encode_into_std_write(value, &mut bytes, format()).expect("stored types suit bincode");
    bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
    bytes
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let checked = bytes.split_last_chunk().filter(|(content, crc)| crc32fast::hash(content).to_be_bytes() == **crc);
    match checked.and_then(|(content, _)| content.split_first()) {
        None => Err("a stored value is damaged: its checksum differs".into()),
        Some((&FORMAT_VERSION, body)) => match bincode::serde::decode_from_slice(body, format()) {
            Ok((value, length)) if length == body.len() => Ok(value),
            Ok(_) => Err("a stored value is damaged: bytes follow it".into()),
            Err(error) => Err(format!("a stored value is damaged: {error}")),
        },
        Some((version, _)) => Err(format!(
            "a stored value has format {version}, and this release reads format {FORMAT_VERSION}; run the newer release"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flipped_bit_and_every_cut_is_noticed() {
        let bytes = encode(&("sales", 42_i64));
        assert_eq!(decode::<(String, i64)>(&bytes), Ok(("sales".into(), 42)));
        for bit in 0..bytes.len() * 8 {
            let mut damaged = bytes.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(decode::<(String, i64)>(&damaged).is_err());
            assert!(decode::<(String, i64)>(&bytes[..bit / 8]).is_err());
        }
    }

    #[test]
    fn a_later_format_is_refused_by_name() {
        let mut bytes = vec![FORMAT_VERSION + 1, 0];
        bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
        assert!(decode::<u8>(&bytes).unwrap_err().contains("run the newer release"));
    }
}
