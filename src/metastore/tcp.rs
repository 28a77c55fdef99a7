//! Unframed binary Thrift over a pool of TCP connections.

use std::io;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use hivereplay_events::thrift::binary::{Message, MessageKind, MessageReader};
use hivereplay_events::thrift::{Struct, Value};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::Transport;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// For the call that tells whether the source is alive, and that costs it nothing.
const POLL_TIMEOUT: Duration = Duration::from_secs(10);
/// As long as Hive's own client waits. To repeat a call that is still running would be worse than to wait.
const CALL_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_IDLE_CONNECTIONS: usize = 16;

pub struct TcpTransport {
    /// `host:port` of each metastore of the cluster.
    addresses: Vec<String>,
    preferred: AtomicUsize,
    idle: Mutex<Vec<TcpStream>>,
}

impl TcpTransport {
    pub fn new(addresses: Vec<String>) -> Self {
        Self { addresses, preferred: AtomicUsize::new(0), idle: Mutex::default() }
    }

    /// An idle connection that the metastore has not closed meanwhile.
    fn reuse(&self) -> Option<TcpStream> {
        let mut idle = self.idle.lock().unwrap();
        std::iter::from_fn(|| idle.pop())
            .find(|stream| stream.try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock))
    }

    async fn connect(&self) -> io::Result<TcpStream> {
        let first = self.preferred.load(Ordering::Relaxed);
        let mut failures = Vec::new();
        for index in (first..self.addresses.len()).chain(0..first) {
            match within(CONNECT_TIMEOUT, introduce(&self.addresses[index])).await {
                Ok(stream) => {
                    self.preferred.store(index, Ordering::Relaxed);
                    return Ok(stream);
                }
                Err(error) => failures.push(format!("cannot connect to thrift://{}: {error}", self.addresses[index])),
            }
        }
        Err(io::Error::other(failures.join("; ")))
    }
}

#[async_trait]
impl Transport for TcpTransport {
    async fn exchange(&self, call: Message) -> io::Result<Message> {
        let mut stream = match self.reuse() {
            Some(stream) => stream,
            None => self.connect().await?,
        };
        let limit = if call.method == "get_current_notificationEventId" { POLL_TIMEOUT } else { CALL_TIMEOUT };
        let outcome = within(limit, round_trip(&mut stream, &call)).await;
        let mut idle = self.idle.lock().unwrap();
        match &outcome {
            Ok(_) if idle.len() < MAX_IDLE_CONNECTIONS => idle.push(stream),
            Ok(_) => {}
            Err(_) => idle.clear(),
        }
        outcome.map_err(|error| io::Error::other(format!("{}: {error}", call.method)))
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(limit, work).await.map_err(|_| io::Error::other(format!("no answer in {limit:?}")))?
}

/// Connects, and names the user as whom the metastore is to check rights and make folders.
async fn introduce(address: &str) -> io::Result<TcpStream> {
    let mut stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let body = Struct::new().with(1, super::user_name()).with(2, Value::texts::<&str>([]));
    round_trip(&mut stream, &Message { kind: MessageKind::Call, method: "set_ugi".into(), sequence: 0, body }).await?;
    Ok(stream)
}

async fn round_trip(stream: &mut TcpStream, call: &Message) -> io::Result<Message> {
    stream.write_all(&call.encode()).await?;
    let reply = read_message(stream).await?;
    if reply.method != call.method || reply.kind == MessageKind::Call {
        return Err(io::Error::other("the answer is not a reply to this call"));
    }
    Ok(reply)
}

pub async fn read_message(stream: &mut TcpStream) -> io::Result<Message> {
    let mut reader = MessageReader::default();
    let mut buffer = Vec::with_capacity(64 << 10);
    loop {
        buffer.clear();
        if stream.read_buf(&mut buffer).await? == 0 {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed"));
        }
        if let Some(message) = reader.feed(&buffer).map_err(io::Error::other)? {
            return Ok(message);
        }
    }
}
