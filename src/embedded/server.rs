//! Serves a [`Transport`] over real Thrift on loopback, and can go down and come back.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::metastore::{Transport, read_message};

pub struct Server {
    pub address: SocketAddr,
    down: watch::Sender<bool>,
    _accepting: AbortOnDropHandle<()>,
}

impl Server {
    pub async fn start(handler: Arc<dyn Transport>) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (address, (down, outage)) = (listener.local_addr()?, watch::channel(false));
        let accepting = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(serve(stream, handler.clone(), outage.clone()));
            }
        });
        Ok(Self { address, down, _accepting: AbortOnDropHandle::new(accepting) })
    }

    /// While it is down, every call has its connection closed.
    pub fn set_down(&self, down: bool) {
        self.down.send_replace(down);
    }
}

async fn serve(mut stream: TcpStream, handler: Arc<dyn Transport>, outage: watch::Receiver<bool>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    loop {
        let call = read_message(&mut stream).await?;
        if *outage.borrow() {
            return Ok(());
        }
        stream.write_all(&handler.exchange(call).await?.encode()).await?;
    }
}
