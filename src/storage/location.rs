//! A file's or folder's address on one cluster.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Normalised, and free of `.` and `..`. As in Hadoop, nothing in it is URL-encoded: `%3A` is three characters.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Location {
    scheme: String,
    authority: String,
    /// Empty for the root; otherwise it starts with a slash and does not end with one.
    path: String,
}

impl Location {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (scheme, rest) = text
            .split_once(':')
            .filter(|(scheme, rest)| {
                !scheme.is_empty() && scheme.chars().all(|c| c.is_ascii_alphanumeric()) && rest.starts_with('/')
            })
            .ok_or_else(|| format!("`{text}` is not a location; write hdfs://NAMESERVICE/PATH or file:///PATH"))?;
        let (authority, path) = match rest.strip_prefix("//") {
            Some(rest) => rest.split_once('/').unwrap_or((rest, "")),
            None => ("", rest),
        };
        // A name service's case matters to Hadoop's configuration, so the authority keeps its own.
        Self { scheme: scheme.to_lowercase(), authority: authority.to_owned(), path: String::new() }.resolve(path)
    }

    /// Appends a path that came from outside.
    pub fn resolve(&self, relative: &str) -> Result<Self, String> {
        if relative.split('/').any(|name| name == "." || name == ".." || name.contains('\0')) {
            return Err(format!("the path `{}` has a `.`, a `..` or a NUL in it", relative.escape_debug()));
        }
        Ok(self.join(relative))
    }

    /// Appends a path that was listed, or taken from another location.
    pub fn join(&self, relative: &str) -> Self {
        let mut joined = self.clone();
        for name in relative.split('/').filter(|name| !name.is_empty()) {
            assert!(name != "..", "a path may not climb out of {self}");
            joined.path.push('/');
            joined.path.push_str(name);
        }
        joined
    }

    pub fn root(&self) -> Self {
        Self { path: String::new(), ..self.clone() }
    }

    /// The path from `folder` down to this location: empty if they are the same, `None` if it lies elsewhere.
    pub fn within(&self, folder: &Self) -> Option<&str> {
        if self.scheme != folder.scheme || !self.authority.eq_ignore_ascii_case(&folder.authority) {
            return None;
        }
        let rest = self.path.strip_prefix(&folder.path)?;
        if rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.within(other).is_some() || other.within(self).is_some()
    }

    pub fn scheme(&self) -> &str {
        &self.scheme
    }

    pub fn authority(&self) -> &str {
        &self.authority
    }

    pub fn path(&self) -> &str {
        if self.path.is_empty() { "/" } else { &self.path }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slashes = if self.authority.is_empty() { "" } else { "//" };
        write!(f, "{}:{slashes}{}{}", self.scheme, self.authority, self.path())
    }
}

impl TryFrom<String> for Location {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text)
    }
}

impl From<Location> for String {
    fn from(location: Location) -> Self {
        location.to_string()
    }
}
