//! The daemon's HTTP port: metrics, health checks and the API that the CLI uses.

pub mod history;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{ConnectInfo, Path, Query, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;
use tokio::net::TcpListener;

use crate::error::ServiceError;
use crate::pipeline::Observer;
use crate::source::Source;
use crate::status::{PolicyState, PolicyStatus, Status};
use history::{LoggedEvent, RejectedRecord, Search};

type Shared = State<Arc<Observer>>;

/// A status with a sentence for a person.
struct Refusal(StatusCode, String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(serde_json::json!({ "error": self.1 }))).into_response()
    }
}

impl From<ServiceError> for Refusal {
    fn from(error: ServiceError) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    }
}

pub async fn serve(listener: TcpListener, observer: Arc<Observer>, token: String) -> std::io::Result<()> {
    let api = Router::new()
        .route("/status", get(status))
        .route("/policies/{name}/wait", get(wait))
        .route("/sources/{name}/events", get(events))
        .route("/sources/{name}/rejected", get(rejected))
        .layer(middleware::from_fn_with_state(Arc::<str>::from(token), guard));
    let app = Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .nest("/api/v1", api)
        .with_state(observer);
    axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await
}

async fn guard(
    State(token): State<Arc<str>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Response {
    let headers = request.headers();
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    if is_allowed(peer, header(header::HOST), header(header::AUTHORIZATION), &token) {
        return next.run(request).await;
    }
    let reason =
        "send `Authorization: Bearer TOKEN`, with the content of the file `token` in the daemon's state directory";
    Refusal(StatusCode::UNAUTHORIZED, reason.into()).into_response()
}

/// A web page can reach loopback under a name of its own, so the host asked for must be loopback too.
fn is_allowed(peer: SocketAddr, host: &str, authorization: &str, token: &str) -> bool {
    let is_loopback = |address: SocketAddr| address.ip().to_canonical().is_loopback();
    let asks_for_loopback = host.parse().is_ok_and(is_loopback) || host.split(':').next() == Some("localhost");
    let offered = authorization.strip_prefix("Bearer ").unwrap_or_default();
    (is_loopback(peer) && asks_for_loopback)
        || subtle::ConstantTimeEq::ct_eq(offered.as_bytes(), token.as_bytes()).into()
}

async fn metrics(State(observer): Shared) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], observer.metrics.render(&observer.status()))
}

/// Ready means that events flow: no service is failing, and every policy has started and may write.
async fn readiness(State(observer): Shared) -> (StatusCode, String) {
    use PolicyState::{Bootstrapping, Held, Replicating};
    let status = observer.status();
    let stalled = status.policies.iter().filter(|policy| !matches!(policy.state, Bootstrapping | Replicating | Held));
    let stalled = stalled.map(|policy| format!("policy {} is {}\n", policy.name, policy.state));
    let faults: String =
        stalled.chain(status.problems.iter().map(|problem| format!("{} is failing\n", problem.service))).collect();
    if faults.is_empty() { (StatusCode::OK, "ok\n".into()) } else { (StatusCode::SERVICE_UNAVAILABLE, faults) }
}

async fn status(State(observer): Shared) -> Json<Status> {
    Json(observer.status())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Patience {
    #[serde(with = "humantime_serde")]
    timeout: Duration,
}

/// Answers with the policy's status: under 200 once it has caught up, or under 504 when the time is over.
async fn wait(
    State(observer): Shared,
    Path(name): Path<String>,
    Query(patience): Query<Patience>,
) -> Result<(StatusCode, Json<PolicyStatus>), Refusal> {
    let board = observer.policies.iter().find(|board| board.name() == name).ok_or_else(|| unknown("policy", &name))?;
    let outcome = tokio::time::timeout(patience.timeout, board.until_caught_up()).await;
    Ok((if outcome.is_ok() { StatusCode::OK } else { StatusCode::GATEWAY_TIMEOUT }, Json(board.status())))
}

async fn events(
    State(observer): Shared,
    Path(name): Path<String>,
    Query(search): Query<Search>,
) -> Result<Json<Vec<LoggedEvent>>, Refusal> {
    if search.limit > history::MAX_LIMIT {
        return Err(Refusal(
            StatusCode::BAD_REQUEST,
            format!("`limit` is at most {}; page with `from`", history::MAX_LIMIT),
        ));
    }
    Ok(Json(search.run(&*source(&observer, &name)?.log).await?))
}

async fn rejected(State(observer): Shared, Path(name): Path<String>) -> Result<Json<Vec<RejectedRecord>>, Refusal> {
    Ok(Json(source(&observer, &name)?.rejects.list().await?.into_iter().map(Into::into).collect()))
}

fn source<'a>(observer: &'a Observer, name: &str) -> Result<&'a Arc<Source>, Refusal> {
    observer.sources.iter().find(|source| source.name == name).ok_or_else(|| unknown("source", name))
}

fn unknown(kind: &str, name: &str) -> Refusal {
    Refusal(
        StatusCode::NOT_FOUND,
        format!("the running daemon has no {kind} `{name}`; if it is new in the configuration, restart the daemon"),
    )
}

#[cfg(test)]
mod tests {
    use super::is_allowed;

    #[test]
    fn only_loopback_goes_without_the_token() {
        let allowed =
            |peer: &str, host, authorization| is_allowed(peer.parse().unwrap(), host, authorization, "secret");
        assert!(allowed("127.0.0.1:5000", "127.0.0.1:9464", ""));
        assert!(allowed("[::1]:5000", "localhost:9464", ""));
        assert!(!allowed("127.0.0.1:5000", "rebound.example:9464", ""));
        assert!(!allowed("192.0.2.7:5000", "localhost:9464", ""));
        assert!(!allowed("192.0.2.7:5000", "gateway:9464", "Bearer secre"));
        assert!(allowed("192.0.2.7:5000", "gateway:9464", "Bearer secret"));
    }
}
