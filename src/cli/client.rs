//! The CLI's way to a running daemon.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::CliError;
use crate::config::Config;
use crate::log::StateDir;

pub struct Client<'a> {
    config: &'a Config,
    address: SocketAddr,
}

pub enum Answer<T> {
    Done(T),
    /// The daemon's own time limit passed; this is how things stood then.
    TimedOut(T),
    /// No daemon answered, for this reason.
    Absent(CliError),
}

impl<'a> Client<'a> {
    pub fn new(config: &'a Config) -> Self {
        let mut address = config.listen;
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
        }
        Self { config, address }
    }

    pub fn get<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &[(String, String)],
        patience: Duration,
    ) -> Result<Answer<T>, CliError> {
        let address = self.address;
        let settings = ureq::Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        let agent = settings.timeout_global(Some(patience)).build().new_agent();
        let mut request = agent.get(format!("http://{address}/api/v1/{path}")).query_pairs(query.iter().cloned());
        if let Some(token) = StateDir::read_token(&self.config.state_dir).filter(|_| !address.ip().is_loopback()) {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        let response = match request.call() {
            Ok(response) => response,
            Err(error) => {
                let reason = format!("no daemon answers at {address} ({error}); start it with `hivereplay run`");
                return Ok(Answer::Absent(CliError::Failed(reason)));
            }
        };
        let (status, body) = (response.status().as_u16(), std::io::BufReader::new(response.into_body().into_reader()));
        let foreign = |_| {
            CliError::Failed(format!("what answers at {address} is not this release of hivereplay; check `listen`"))
        };
        match status {
            200 => serde_json::from_reader(body).map(Answer::Done).map_err(foreign),
            504 => serde_json::from_reader(body).map(Answer::TimedOut).map_err(foreign),
            _ => Err(CliError::Failed(serde_json::from_reader::<_, Refusal>(body).map_err(foreign)?.error)),
        }
    }
}

#[derive(serde::Deserialize)]
struct Refusal {
    error: String,
}
