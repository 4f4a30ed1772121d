//! The routes. All are read-only, and everything that the page needs is in the binary.

use std::net::IpAddr;
use std::str::FromStr;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, HOST, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::uri::Authority;
use axum::http::{StatusCode, Uri};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use prometheus_client::encoding::prometheus_text;
use tokio::sync::watch;

use super::board::Board;
use super::followers::Followers;
use super::metrics;

#[derive(Clone)]
struct Shared {
    board: watch::Receiver<Board>,
    followers: Followers,
}

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'";

macro_rules! web {
    ($($name:literal),+) => {
        concat!($(include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/web/", $name)), "\n"),+)
    };
}

/// The path, type and content of each.
const FILES: [(&str, &str, &str); 5] = [
    ("/", "text/html; charset=utf-8", web!("live.html")),
    ("/icon.svg", "image/svg+xml", web!("icon.svg")),
    ("/live.css", "text/css; charset=utf-8", web!("vendor/uPlot.min.css", "page.css", "live.css")),
    ("/uplot.js", "text/javascript; charset=utf-8", web!("vendor/uPlot.iife.min.js")),
    (
        "/live.js",
        "text/javascript; charset=utf-8",
        web!("charts.js", "patch.js", "graph.js", "partitions.js", "live.js"),
    ),
];

pub fn routes(board: watch::Receiver<Board>, followers: Followers, is_local: bool) -> Router {
    let files = FILES.into_iter().fold(Router::new(), |router, (path, kind, content)| {
        router.route(path, get(async move || ([(CONTENT_TYPE, kind)], content)))
    });
    files
        .route("/status.json", get(status))
        .route("/metrics", get(metrics))
        .route("/healthz", get(health))
        .with_state(Shared { board, followers })
        .layer(from_fn_with_state(is_local, guard))
}

/// A site that points its own name at loopback could otherwise read the page through its visitor's browser.
async fn guard(State(is_local): State<bool>, request: Request, next: Next) -> Response {
    let host = request.headers().get(HOST).map(|host| host.to_str().unwrap_or_default());
    let response = match is_local && host.is_some_and(|host| !names_loopback(host)) {
        true => (StatusCode::FORBIDDEN, "Ask for this page as localhost or 127.0.0.1.\n").into_response(),
        false => next.run(request).await,
    };
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "no-referrer"),
        (CACHE_CONTROL, "no-store"),
    ];
    (headers, response).into_response()
}

/// The port may be any, as at the near end of a tunnel.
fn names_loopback(host: &str) -> bool {
    host.parse().is_ok_and(|authority: Authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|address: IpAddr| address.to_canonical().is_loopback())
    })
}

fn parameter<T: FromStr>(uri: &Uri, name: &str) -> Result<Option<T>, StatusCode> {
    let mut pairs = uri.query().unwrap_or_default().split('&');
    let text = pairs.find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
    text.map(str::parse).transpose().map_err(|_| StatusCode::BAD_REQUEST)
}

/// With `since=MS`, the history starts after that time. With `page=N` too, it is a page that asks, and the
/// answer is held until it is newer.
async fn status(
    State(Shared { mut board, followers }): State<Shared>,
    uri: Uri,
) -> Result<impl IntoResponse, StatusCode> {
    let since_ms = parameter(&uri, "since")?.unwrap_or(0);
    if let Some(page) = parameter(&uri, "page")? {
        followers.came_back(page);
        // A time ahead of the board's is that of an earlier process, by a clock that has been set back.
        _ = board.wait_for(|board| board.now_ms != since_ms || board.ending.is_some()).await;
        if board.borrow().ending.is_none() {
            followers.answered(page);
        }
    }
    let json = board.borrow().json(since_ms).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, "application/json")], json))
}

async fn metrics(State(shared): State<Shared>) -> Result<impl IntoResponse, StatusCode> {
    let (mut text, registry) = (String::new(), metrics::of(&shared.board.borrow()));
    prometheus_text::encode(&mut text, &registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text))
}

async fn health(State(shared): State<Shared>) -> (StatusCode, String) {
    match shared.board.borrow().faults() {
        [] => (StatusCode::OK, "ok\n".into()),
        faults => (StatusCode::SERVICE_UNAVAILABLE, faults.join("\n") + "\n"),
    }
}

#[cfg(test)]
mod tests {
    use super::names_loopback;

    #[test]
    fn a_name_that_only_looks_like_loopback_is_not() {
        assert!(
            ["localhost", "LocalHost:9", "127.0.0.1:8080", "127.0.0.2", "[::1]:80"]
                .into_iter()
                .all(names_loopback)
        );
        let others = ["", "localhost.example", "127.0.0.1.example:80", "localhost@a.example", "192.0.2.1"];
        assert!(!others.into_iter().any(names_loopback));
    }
}
