//! `--metrics`: serves a recording's totals over HTTP while it is being made.

use std::net::ToSocketAddrs;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use super::recorder::Watcher;
use super::say;
use crate::report::metrics::Metrics;

const MAX_CLIENTS: usize = 16;
const MAX_REQUEST_BYTES: u64 = 16 << 10;
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);

/// Listens until the process ends. An address with no host is on the loopback interface.
pub fn serve(address: &str) -> Result<Watcher> {
    let port = address.strip_prefix(':').unwrap_or(address).parse::<u16>();
    let full = port.map_or(address.to_owned(), |port| format!("127.0.0.1:{port}"));
    let bound = full.to_socket_addrs().and_then(|all| std::net::TcpListener::bind(all.as_slice()));
    let listener = bound.map_err(|error| {
        anyhow!("cannot serve metrics at {address}: {error}\nGive a free port, as in `--metrics 127.0.0.1:9464`.")
    })?;
    listener.set_nonblocking(true)?;
    say(&format!("trace: metrics are at http://{}/metrics", listener.local_addr()?));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = runtime.block_on(async { TcpListener::from_std(listener) })?;
    let metrics = Arc::new(Mutex::new(Metrics::default()));
    let served = Arc::clone(&metrics);
    std::thread::Builder::new()
        .name("metrics".into())
        .spawn(move || runtime.block_on(accept(listener, served)))?;
    Ok(Box::new(move |records| {
        let mut metrics = metrics.lock().unwrap_or_else(PoisonError::into_inner);
        records.iter().for_each(|record| metrics.apply(record));
    }))
}

async fn accept(listener: TcpListener, metrics: Arc<Mutex<Metrics>>) {
    let clients = Arc::new(Semaphore::new(MAX_CLIENTS));
    while let Ok(turn) = Arc::clone(&clients).acquire_owned().await {
        let Ok((client, _)) = listener.accept().await else {
            // Out of descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let metrics = Arc::clone(&metrics);
        tokio::spawn(async move {
            let _ = tokio::time::timeout(CLIENT_TIMEOUT, answer(client, &metrics)).await;
            drop(turn);
        });
    }
}

async fn answer(mut client: TcpStream, metrics: &Mutex<Metrics>) -> std::io::Result<()> {
    let mut lines = BufReader::new((&mut client).take(MAX_REQUEST_BYTES)).lines();
    let request = lines.next_line().await?.unwrap_or_default();
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}
    let mut words = request.split([' ', '?']);
    let method = words.next();
    let (status, body) = match (method, words.next()) {
        (Some("GET" | "HEAD"), Some("/" | "/metrics")) => {
            ("200 OK", metrics.lock().unwrap_or_else(PoisonError::into_inner).render())
        }
        _ => ("404 Not Found", "Try GET /metrics\n".into()),
    };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n{}",
        body.len(),
        if method == Some("HEAD") { "" } else { &body }
    );
    client.write_all(response.as_bytes()).await
}
