//! The read-only server behind `--http`, on one thread.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use http_body_util::Full;
use hyper::body::Bytes;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use tokio::task::JoinHandle;

use crate::board::Board;
use crate::metrics;
use crate::page::{self, Shown};
use crate::picture::Picture;

/// One more closes the oldest, so clients that stall cost a fixed number of descriptors.
const MAX_CONNECTIONS: usize = 64;
/// The page has no script, and loads nothing.
const POLICY: &str = "default-src 'none'; img-src data:; style-src 'unsafe-inline'";

/// Serves until the process ends. Returns the address in use.
pub fn serve(address: SocketAddr, board: Arc<Board>) -> std::io::Result<SocketAddr> {
    let listener = TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    let address = listener.local_addr()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
    let site = Arc::new(Site { board, shown: Mutex::default() });
    thread::Builder::new()
        .name("http".into())
        .spawn(move || runtime.block_on(accept(listener, site)))?;
    Ok(address)
}

async fn accept(listener: tokio::net::TcpListener, site: Arc<Site>) {
    let mut connections = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            // The process is short of descriptors or memory, which may pass.
            thread::sleep(Duration::from_millis(50));
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() == MAX_CONNECTIONS {
            connections.pop_front().inspect(JoinHandle::abort);
        }
        let site = site.clone();
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(
                site.answer(request.method(), request.uri().path()),
            ))
        });
        let connection =
            http1::Builder::new().half_close(true).serve_connection(TokioIo::new(socket), service);
        connections.push_back(tokio::spawn(connection));
        tokio::task::yield_now().await;
    }
}

struct Site {
    board: Arc<Board>,
    /// The last picture that was made, and the time of its snapshot.
    shown: Mutex<Option<(Instant, Arc<Shown>)>>,
}

impl Site {
    fn answer(&self, method: &Method, path: &str) -> Response<Full<Bytes>> {
        let refusal =
            |status, why: String| (status, "text/plain; charset=utf-8", format!("{why}\n").into());
        let (status, kind, body) = match method == Method::GET || method == Method::HEAD {
            false => refusal(StatusCode::METHOD_NOT_ALLOWED, "this server is read-only".into()),
            true => match self.get(path) {
                Ok(Ok((kind, body))) => (StatusCode::OK, kind, body),
                Ok(Err(why)) => refusal(StatusCode::NOT_FOUND, why.into()),
                Err(error) => refusal(StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}")),
            },
        };
        let response = Response::builder()
            .status(status)
            .header(header::CONTENT_TYPE, kind)
            .header(header::ALLOW, "GET, HEAD")
            .header(header::CACHE_CONTROL, "no-store")
            .header(header::CONTENT_SECURITY_POLICY, POLICY)
            .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff");
        response.body(Bytes::from(body).into()).expect("the headers are constants")
    }

    /// The type and content of `path`, or why there is none.
    fn get(&self, path: &str) -> Result<Result<(&'static str, Vec<u8>), &'static str>> {
        Ok(match path {
            "/" => Ok((
                "text/html; charset=utf-8",
                page::render(&self.board, self.newest()?.as_deref()).into(),
            )),
            "/metrics" => {
                Ok((metrics::CONTENT_TYPE, metrics::render(&self.board.counters())?.into()))
            }
            "/image.png" => self
                .newest()?
                .map(|shown| ("image/png", shown.picture.png.clone()))
                .ok_or("no image has come yet"),
            _ => Err("there are /, /metrics and /image.png"),
        })
    }

    fn newest(&self) -> Result<Option<Arc<Shown>>> {
        let (snapshot, mut last) =
            (self.board.newest.lock().unwrap().clone(), self.shown.lock().unwrap());
        if let Some(snapshot) = snapshot
            && last.as_ref().is_none_or(|(time, _)| *time != snapshot.time)
        {
            let (record, shape) = (snapshot.record.clone(), snapshot.shape);
            let shown = Shown { record, shape, picture: Picture::of(&snapshot.slot, shape)? };
            *last = Some((snapshot.time, shown.into()));
        }
        Ok(last.as_ref().map(|(_, shown)| shown.clone()))
    }
}
