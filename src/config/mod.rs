//! The configuration file. `docs/reference.md` describes each key.

mod check;
mod values;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use serde::Deserialize;
use toml::Spanned;

use crate::storage::Location;
pub use values::{DatabaseName, Endpoint, MetastoreUri, Name, Pattern};

/// Far above a file with thousands of policies.
const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl ConfigError {
    pub fn in_file(path: &Path, message: &str) -> Self {
        Self(format!("{}: {message}", path.display()))
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    #[serde(default = "default_state_dir", deserialize_with = "values::absolute_path")]
    pub state_dir: PathBuf,
    #[serde(default = "default_listen", deserialize_with = "values::socket_address")]
    pub listen: SocketAddr,
    #[serde(default)]
    pub log: LogConfig,
    pub clusters: BTreeMap<Name, Cluster>,
    #[serde(default)]
    pub policies: Vec<Policy>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct LogConfig {
    #[serde(deserialize_with = "values::log_size")]
    pub max_size: ByteSize,
    #[serde(with = "humantime_serde")]
    pub retention: Duration,
}

impl Default for LogConfig {
    fn default() -> Self {
        Self { max_size: ByteSize::gib(10), retention: Duration::from_secs(24 * 3600) }
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cluster {
    #[serde(deserialize_with = "values::at_least_one")]
    pub metastore: Vec<MetastoreUri>,
    pub hadoop_conf_dir: Option<Spanned<PathBuf>>,
    pub events: Option<Events>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Events {
    #[serde(deserialize_with = "values::at_least_one")]
    pub brokers: Vec<Endpoint>,
    pub topic: Spanned<String>,
    #[serde(default = "default_relay")]
    pub relay: bool,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    pub name: Spanned<Name>,
    pub source: Spanned<Name>,
    pub target: Spanned<Name>,
    #[serde(deserialize_with = "values::at_least_one")]
    pub databases: Vec<DatabaseRule>,
    #[serde(default)]
    pub locations: BTreeMap<Location, Location>,
    #[serde(default = "default_rpo_objective", with = "humantime_serde")]
    pub rpo_objective: Duration,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"a table such as { name = "sales" }"#)]
pub struct DatabaseRule {
    pub name: Spanned<DatabaseName>,
    pub target_name: Option<DatabaseName>,
    pub include: Option<Pattern>,
    pub exclude: Option<Pattern>,
}

impl DatabaseRule {
    pub fn source(&self) -> &str {
        self.name.get_ref()
    }

    pub fn target(&self) -> &str {
        self.target_name.as_deref().unwrap_or(self.source())
    }

    pub fn selects(&self, table: &str) -> bool {
        // A pattern that runs out of steps must not drop a table from protection.
        self.include.as_ref().is_none_or(|pattern| pattern.matches(table).unwrap_or(true))
            && !self.exclude.as_ref().is_some_and(|pattern| pattern.matches(table).unwrap_or(false))
    }
}

fn default_state_dir() -> PathBuf {
    "/var/lib/hivereplay".into()
}

fn default_listen() -> SocketAddr {
    ([127, 0, 0, 1], 9464).into()
}

fn default_relay() -> bool {
    true
}

fn default_rpo_objective() -> Duration {
    Duration::from_secs(300)
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        let file = path.display();
        let text = read_limited(path).map_err(|error| {
            ConfigError(format!("cannot read {file}: {error}\nName a TOML file in UTF-8 with --config FILE."))
        })?;
        Self::parse(&text, &file.to_string())
    }

    pub fn parse(text: &str, file: &str) -> Result<Self, ConfigError> {
        let at = |offset: usize, message: &str| {
            let line = text[..text.floor_char_boundary(offset)].matches('\n').count();
            let quoted: String = text.lines().nth(line).unwrap_or_default().trim().chars().take(160).collect();
            // A no-break space or a lone carriage return would not show.
            let quoted = quoted.replace('\u{a0}', "<no-break space>").replace('\r', "<CR>");
            ConfigError(format!("{file}:{}: {message}\n    {quoted}", line + 1))
        };
        let mut config: Self =
            toml::from_str(text).map_err(|error| at(error.span().map_or(0, |span| span.start), error.message()))?;
        config.match_cluster_case();
        check::check(&config).map_err(|fault| at(fault.offset, &fault.message))?;
        Ok(config)
    }

    /// Lets a policy name a cluster in another letter case, where that leaves no doubt.
    fn match_cluster_case(&mut self) {
        for name in self.policies.iter_mut().flat_map(|policy| [policy.source.get_mut(), policy.target.get_mut()]) {
            if let [only] =
                self.clusters.keys().filter(|known| known.eq_ignore_ascii_case(name)).collect::<Vec<_>>()[..]
            {
                *name = only.clone();
            }
        }
    }

    /// The clusters whose events are on Kafka.
    pub fn sources(&self) -> impl Iterator<Item = (&Name, &Cluster, &Events)> {
        self.clusters.iter().filter_map(|(name, cluster)| Some((name, cluster, cluster.events.as_ref()?)))
    }
}

fn read_limited(path: &Path) -> std::io::Result<String> {
    let text = std::io::read_to_string(std::io::Read::take(std::fs::File::open(path)?, MAX_FILE_BYTES + 1))?;
    if text.len() as u64 > MAX_FILE_BYTES {
        return Err(std::io::Error::other(format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20)));
    }
    Ok(text)
}
