//! The client for a JobManager's REST interface.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::Agent;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Uri};
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig, TlsProvider, parse_pem};

use crate::error::{Error, Result, root_cause};

const TIMEOUT: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_ANSWER_BYTES: u64 = 256 << 20;

/// How to reach a JobManager. It has no `Debug`, since headers are secrets.
#[derive(Clone, Default)]
pub struct Connection {
    pub url: String,
    /// Each as `Name: value`.
    pub headers: Vec<String>,
    /// PEM certificates to trust, in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// A PEM file with the client's certificate chain and its PKCS #8 key.
    pub identity_file: Option<PathBuf>,
}

/// Paths start with a slash. An answer is read as any `T`: a struct, a `Value`, or `IgnoredAny`.
#[derive(Clone)]
pub struct Rest {
    agent: Agent,
    url: String,
    headers: HeaderMap,
    timeout: Duration,
}

impl Rest {
    /// Checks the settings. Nothing is sent yet.
    pub fn new(connection: &Connection) -> Result<Self> {
        let (url, is_loopback) = parse_url(&connection.url)?;
        let mut config = Agent::config_builder()
            .http_status_as_error(false)
            // A redirect would carry the headers to another host.
            .max_redirects(0)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .user_agent(concat!("plimsoll/", env!("CARGO_PKG_VERSION")))
            .tls_config(tls(connection)?);
        if is_loopback {
            config = config.proxy(None);
        }
        let headers = connection.headers.iter().enumerate().map(parse_header).collect::<Result<_>>()?;
        Ok(Self { agent: config.build().new_agent(), url, headers, timeout: TIMEOUT })
    }

    /// With no slash at its end.
    pub(crate) fn url(&self) -> &str {
        &self.url
    }

    /// The same client, with another limit than 30 s on each request.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.send(Method::GET, path, None)
    }

    pub fn post<T: DeserializeOwned>(&self, path: &str, body: &Value) -> Result<T> {
        self.send_json(Method::POST, path, body)
    }

    pub(crate) fn put<T: DeserializeOwned>(&self, path: &str, body: &Value) -> Result<T> {
        self.send_json(Method::PUT, path, body)
    }

    pub fn patch<T: DeserializeOwned>(&self, path: &str, body: &Value) -> Result<T> {
        self.send_json(Method::PATCH, path, body)
    }

    pub fn delete<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.send(Method::DELETE, path, None)
    }

    /// Nothing, if the JobManager has the default or does not tell.
    pub(crate) fn cluster_setting(&self, key: &str) -> Option<String> {
        let config: Vec<Value> = self.get("/jobmanager/config").ok()?;
        config.iter().find(|entry| entry["key"] == key)?["value"].as_str().map(str::to_owned)
    }

    /// Returns the jar's id, for `/jars/ID/run`.
    pub fn upload_jar(&self, jar: &Path) -> Result<String> {
        let bytes = fs::read(jar)
            .map_err(|error| Error::Failed(format!("cannot read {}: {error}", jar.display())))?;
        let stem = jar.file_stem().unwrap_or_default().to_string_lossy();
        let name = stem.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '.', "-");
        let boundary = format!("plimsoll-{:016x}", RandomState::new().hash_one(&name));
        let head = format!(
            "--{boundary}\r\nContent-Disposition: form-data; name=\"jarfile\"; filename=\"{name}.jar\"\r\n\
             Content-Type: application/x-java-archive\r\n\r\n"
        );
        let body = [head.as_bytes(), &bytes, format!("\r\n--{boundary}--\r\n").as_bytes()].concat();
        let content = (&*format!("multipart/form-data; boundary={boundary}"), &*body);
        let answer: Value =
            self.with_timeout(UPLOAD_TIMEOUT).send(Method::POST, "/jars/upload", Some(content))?;
        let id = answer["filename"].as_str().and_then(|path| path.rsplit(['/', '\\']).next());
        id.map(str::to_owned).ok_or_else(|| Error::Unexpected {
            request: "POST /jars/upload".into(),
            cause: "it names no file".into(),
        })
    }

    fn send_json<T: DeserializeOwned>(&self, method: Method, path: &str, body: &Value) -> Result<T> {
        self.send(method, path, Some(("application/json", body.to_string().as_bytes())))
    }

    fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        content: Option<(&str, &[u8])>,
    ) -> Result<T> {
        let request = format!("{method} {}", path.split('?').next().unwrap_or(path));
        let (status, body) = self.exchange(method, path, content).map_err(|error| Error::Unreachable {
            url: self.url.clone(),
            cause: match error {
                ureq::Error::Io(error) => error.to_string(),
                ureq::Error::NativeTls(error) => error.to_string(),
                other => other.to_string(),
            },
        })?;
        if !(200..300).contains(&status) {
            return Err(Error::Refused { request, status, cause: refusal(status, &body) });
        }
        serde_json::from_slice(if body.is_empty() { b"null" } else { &body })
            .map_err(|error| Error::Unexpected { request, cause: error.to_string() })
    }

    fn exchange(
        &self,
        method: Method,
        path: &str,
        content: Option<(&str, &[u8])>,
    ) -> Result<(u16, Vec<u8>), ureq::Error> {
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        let mut response = match content {
            Some((kind, bytes)) => self.run(request.header("Content-Type", kind).body(bytes)?),
            None => self.run(request.body(())?),
        }?;
        let body = response.body_mut().with_config().limit(MAX_ANSWER_BYTES).read_to_vec()?;
        Ok((response.status().as_u16(), body))
    }

    fn run(
        &self,
        request: Request<impl ureq::AsSendBody>,
    ) -> Result<ureq::http::Response<ureq::Body>, ureq::Error> {
        self.agent.run(self.agent.configure_request(request).timeout_global(Some(self.timeout)).build())
    }
}

/// A body that is not Flink's is never shown: a proxy's page may echo the request's headers.
fn refusal(status: u16, body: &[u8]) -> String {
    let answer: Value = serde_json::from_slice(body).unwrap_or_default();
    let trace = answer["errors"].as_array().and_then(|errors| errors.last()?.as_str());
    match (status, trace) {
        (401 | 403, _) => "access is denied; check the authentication headers".into(),
        (300..=399, _) => "it redirects elsewhere; give the final URL".into(),
        (_, Some(trace)) => root_cause(trace),
        (_, None) => "the answer is not from a JobManager".into(),
    }
}

/// The URL with a scheme, and whether it is on this machine. A wrong one is not echoed: it may hold a secret.
fn parse_url(text: &str) -> Result<(String, bool)> {
    let wrong = |why: &str| Error::Usage(format!("Flink's URL {why}"));
    if text.contains(['@', '?', '#']) {
        return Err(wrong("must hold no user, password or query; send credentials in a header"));
    }
    let url = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    let uri = url.parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
    let has_sound_port = |uri: &Uri| {
        uri.port().is_some() || uri.authority().is_some_and(|all| Some(all.as_str()) == uri.host())
    };
    let host =
        uri.as_ref().filter(|uri| has_sound_port(uri)).and_then(Uri::host).filter(|host| !host.is_empty());
    let host = host.ok_or_else(|| wrong("must look like http://host:8081 or https://host/path"))?;
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    let is_loopback = host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|ip| ip.is_loopback());
    Ok((url.trim_end_matches('/').to_owned(), is_loopback))
}

fn parse_header((index, line): (usize, &String)) -> Result<(HeaderName, HeaderValue)> {
    let header = line.split_once(':').and_then(|(name, value)| {
        let mut value = HeaderValue::from_str(value.trim()).ok()?;
        value.set_sensitive(true);
        Some((name.trim().parse().ok()?, value))
    });
    header.ok_or_else(|| Error::Usage(format!("header {} is not of the form `Name: value`", index + 1)))
}

fn tls(connection: &Connection) -> Result<TlsConfig> {
    let roots = match &connection.ca_file {
        Some(path) => RootCerts::new_with_certs(&read_pem(path)?.0),
        None => RootCerts::PlatformVerifier,
    };
    let identity = connection.identity_file.as_deref().map(|path| match read_pem(path)? {
        (chain, Some(key)) => Ok(ClientCert::new_with_certs(&chain, key)),
        (_, None) => Err(Error::Usage(format!("{} holds no unencrypted private key", path.display()))),
    });
    let config = TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(roots);
    Ok(config.client_cert(identity.transpose()?).build())
}

fn read_pem(path: &Path) -> Result<(Vec<Certificate<'static>>, Option<PrivateKey<'static>>)> {
    let shown = path.display();
    let bytes = fs::read(path).map_err(|error| Error::Usage(format!("cannot read {shown}: {error}")))?;
    let (mut certificates, mut key) = (Vec::new(), None);
    for item in parse_pem(&bytes).map_while(Result::ok) {
        match item {
            PemItem::Certificate(certificate) => certificates.push(certificate),
            PemItem::PrivateKey(found) => key = Some(found),
            _ => {}
        }
    }
    match certificates.is_empty() {
        true => Err(Error::Usage(format!("{shown} holds no PEM certificate"))),
        false => Ok((certificates, key)),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_cause_of_a_refusal_is_kept_whole() {
        let cause = "x".repeat(3000);
        let body = serde_json::json!({"errors": [cause]}).to_string();
        assert_eq!(super::refusal(400, body.as_bytes()), cause);
    }
}
