//! Values that check themselves while they are read, so that an error has a line number.

use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::Deref;
use std::path::PathBuf;

use bytesize::ByteSize;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

macro_rules! checked_text {
    ($(#[$doc:meta])* $name:ident, $check:expr) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                $check(text.trim()).map(Self)
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

checked_text! {
    /// Of a cluster or policy. It becomes a folder's name and a metric's label.
    Name, name
}
checked_text! { DatabaseName, database_name }
checked_text! {
    /// `host:port`.
    Endpoint, |text: &str| endpoint(text).ok_or_else(|| format!("`{text}` is not an address; write one \"host:port\" for each broker"))
}
checked_text! {
    /// Written `thrift://host:port`, kept as `host:port`.
    MetastoreUri, metastore_uri
}

fn is_made_of(text: &str, longest: usize, extra: &str) -> bool {
    (1..=longest).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || extra.contains(c))
}

fn name(text: &str) -> Result<String, String> {
    if !is_made_of(text, 64, "_-") {
        return Err(format!("`{text}` cannot be a name; use up to 64 letters, digits, `_` and `-`"));
    }
    Ok(text.to_owned())
}

fn database_name(text: &str) -> Result<String, String> {
    if !is_made_of(text, 128, "_") {
        return Err(format!("`{text}` is not a database name; give one name, of letters, digits and `_`"));
    }
    Ok(text.to_lowercase())
}

fn endpoint(text: &str) -> Option<String> {
    let (host, port) = text.rsplit_once(':')?;
    let sound_host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => is_made_of(host, 253, "._-"),
    };
    (sound_host && port.parse::<std::num::NonZeroU16>().is_ok()).then(|| text.to_lowercase())
}

fn metastore_uri(text: &str) -> Result<String, String> {
    let lower = text.to_lowercase();
    lower.strip_prefix("thrift://").and_then(|rest| endpoint(rest.trim_end_matches('/'))).ok_or_else(|| {
        format!("`{text}` is not a metastore address; write one \"thrift://host:9083\" for each metastore")
    })
}

/// A regular expression that must match a whole name, in any case.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern(fancy_regex::Regex);

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        // Compiled alone first, so that a stray bracket cannot escape the anchors.
        fancy_regex::Regex::new(&text)
            .and_then(|_| fancy_regex::Regex::new(&format!("(?i)^(?:{text})$")))
            .map(Self)
            .map_err(|error| format!("`{text}` is not a regular expression ({error}); for any name write `.*`"))
    }
}

impl Pattern {
    /// `None` if the expression needs too many steps to decide.
    pub fn matches(&self, name: &str) -> Option<bool> {
        self.0.is_match(name).ok()
    }

    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }
}

pub fn at_least_one<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<Vec<T>, D::Error> {
    struct List<T>(std::marker::PhantomData<T>);

    impl<'de, T: Deserialize<'de>> serde::de::Visitor<'de> for List<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("a list in square brackets, even for one entry")
        }

        fn visit_seq<A: serde::de::SeqAccess<'de>>(self, items: A) -> Result<Vec<T>, A::Error> {
            Vec::deserialize(serde::de::value::SeqAccessDeserializer::new(items))
        }
    }

    let items = input.deserialize_seq(List(std::marker::PhantomData))?;
    if items.is_empty() { Err(D::Error::custom("this list is empty; give it at least one entry")) } else { Ok(items) }
}

pub fn absolute_path<'de, D: Deserializer<'de>>(input: D) -> Result<PathBuf, D::Error> {
    let path = PathBuf::deserialize(input)?;
    if !path.is_absolute() {
        return Err(D::Error::custom(format!("`{}` is a relative path; start it with `/`", path.display())));
    }
    Ok(path)
}

pub fn socket_address<'de, D: Deserializer<'de>>(input: D) -> Result<SocketAddr, D::Error> {
    let text = String::deserialize(input)?;
    let address = text.trim().to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    address.filter(|address| address.port() != 0).ok_or_else(|| {
        D::Error::custom(format!("`{text}` is not an address to listen on; write it as \"127.0.0.1:9464\""))
    })
}

pub fn log_size<'de, D: Deserializer<'de>>(input: D) -> Result<ByteSize, D::Error> {
    let size = ByteSize::deserialize(input)?;
    if size < ByteSize::mib(64) {
        return Err(D::Error::custom(format!("{size} is too small for the log; give it at least \"64MiB\"")));
    }
    Ok(size)
}
