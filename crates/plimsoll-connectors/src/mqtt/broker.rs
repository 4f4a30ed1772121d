//! Where a broker is, and how to log in to it.

use std::time::Duration;

use plimsoll_engine::keys::hash;
use rumqttc::tokio_native_tls::native_tls::{Certificate, Identity, TlsConnector};

use super::is_sendable;
use crate::options::{OptionError, percent_decoded};
use crate::table::TableSpec;

/// Well below the default idle time, so that a dead connection is not taken for silence.
const DEFAULT_KEEP_ALIVE: Duration = Duration::from_secs(20);

/// It has no `Debug`, since it holds the password.
#[derive(Clone)]
pub(super) struct Broker {
    /// It holds no secret.
    pub url: String,
    pub client_id: Option<String>,
    pub keep_alive_s: u16,
    table: String,
    pub host: String,
    pub port: u16,
    pub login: Option<(String, String)>,
    pub tls: Option<TlsConnector>,
}

/// The address without any `user:password@`, and those two.
fn split_login(url: &str) -> (String, Option<(String, String)>) {
    let parts = url.split_once("://").and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@')?)));
    let Some((scheme, (login, address))) = parts else { return (url.into(), None) };
    let (username, password) = login.split_once(':').unwrap_or((login, ""));
    (format!("{scheme}://{address}"), Some((percent_decoded(username), percent_decoded(password))))
}

/// Whether it wants TLS, the host, and the port.
fn parse_url(url: &str) -> Result<(bool, &str, u16), &'static str> {
    const FORM: &str = "'url' must look like mqtt://host:1883 or mqtts://host:8883";
    let (is_tls, address) = match url.split_once("://") {
        Some(("mqtt" | "tcp", address)) => (false, address.trim_end_matches('/')),
        Some(("mqtts" | "ssl", address)) => (true, address.trim_end_matches('/')),
        _ => return Err(FORM),
    };
    let (host, port) = match address.rsplit_once(':').filter(|_| !address.ends_with(']')) {
        Some((host, port)) => (host, port.parse().map_err(|_| FORM)?),
        None => (address, if is_tls { 8883 } else { 1883 }),
    };
    let is_host = !host.is_empty() && host.chars().all(|c| c.is_alphanumeric() || ".-_[]:".contains(c));
    if is_host { Ok((is_tls, host, port)) } else { Err(FORM) }
}

/// Whether two tables, or two uses of one, give one broker the same 'client-id'. It would drop each
/// connection whenever the other was made.
pub fn share_a_client_id(one: &TableSpec, other: &TableSpec) -> bool {
    let client_of = |table: &TableSpec| {
        let (url, _) = split_login(table.options.text("url")?);
        let (_, host, port) = parse_url(&url).ok()?;
        Some((table.options.text("client-id")?.to_owned(), host.to_owned(), port))
    };
    client_of(one).is_some_and(|client| Some(client) == client_of(other))
}

fn tls_connector(table: &TableSpec) -> Result<TlsConnector, OptionError> {
    let read = |key: &str| {
        table.options.parsed(key, |path| {
            std::fs::read(table.folder.join(path)).map_err(|cause| format!("cannot read {path}: {cause}"))
        })
    };
    let mut builder = TlsConnector::builder();
    if let Some(pem) = read("tls.ca-file")? {
        let authorities = Certificate::stack_from_pem(&pem).ok().filter(|stack| !stack.is_empty());
        let none = || OptionError::new("tls.ca-file", "'tls.ca-file' holds no certificate in PEM form");
        builder.disable_built_in_roots(true);
        for authority in authorities.ok_or_else(none)? {
            builder.add_root_certificate(authority);
        }
    }
    match (read("tls.certificate-file")?, read("tls.key-file")?) {
        (None, None) => {}
        (Some(certificate), Some(key)) => {
            builder.identity(Identity::from_pkcs8(&certificate, &key).map_err(|cause| {
                let forms = "the certificate must be PEM, and the key unencrypted PKCS #8 in PEM";
                OptionError::new("tls.key-file", format!("{forms}: {cause}"))
            })?);
        }
        (certificate, _) => {
            let given = if certificate.is_some() { "tls.certificate-file" } else { "tls.key-file" };
            return Err(OptionError::new(given, "'tls.certificate-file' and 'tls.key-file' go together"));
        }
    }
    builder.build().map_err(|cause| OptionError::new("url", format!("cannot set up TLS: {cause}")))
}

impl Broker {
    pub fn for_table(table: &TableSpec) -> Result<Self, OptionError> {
        let options = &table.options;
        let (url, login_in_url) = split_login(options.required("url")?);
        let (is_tls, host, port) = parse_url(&url).map_err(|why| OptionError::new("url", why))?;
        if let Some(key) = options.0.keys().find(|key| key.starts_with("tls.") && !is_tls) {
            return Err(OptionError::new(key, format!("'{key}' needs a 'url' that starts with mqtts://")));
        }
        let text = |key: &str| {
            options.parsed(key, |text| match is_sendable(text) && !text.is_empty() {
                true => Ok(text.to_owned()),
                false => Err("it must have from 1 to 65,535 bytes, and no NUL".into()),
            })
        };
        let login = match (text("username")?, text("password")?) {
            (None, Some(_)) => return Err(OptionError::new("username", "a 'password' needs a 'username'")),
            (username, password) => username.map(|username| (username, password.unwrap_or_default())),
        };
        let login = login.or(login_in_url);
        if login.iter().any(|(username, password)| !is_sendable(username) || !is_sendable(password)) {
            return Err(OptionError::new("url", "the login in 'url' is too long, or holds a NUL"));
        }
        let keep_alive = options.duration("keep-alive")?.unwrap_or(DEFAULT_KEEP_ALIVE);
        let Ok(keep_alive_s @ 1..) = u16::try_from(keep_alive.as_secs()) else {
            return Err(OptionError::new("keep-alive", "'keep-alive' must be from 1s to 18h"));
        };
        Ok(Self {
            url: url.clone(),
            keep_alive_s,
            client_id: text("client-id")?,
            table: table.name.clone(),
            host: host.into(),
            port,
            login,
            tls: is_tls.then(|| tls_connector(table)).transpose()?,
        })
    }

    /// `role` tells apart the clients of one table in one run.
    pub fn id_of_client(&self, run_id: u64, role: &str) -> String {
        // Every broker must accept 23 letters and digits.
        let own = hash(format!("{run_id} {role} {}", self.table).as_bytes()) >> 4;
        self.client_id.clone().unwrap_or_else(|| format!("plimsoll{own:015x}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Under another id, a resumed job would not get what the broker has kept for it.
    #[test]
    fn the_client_id_of_a_run_stays_the_same() {
        let broker =
            Broker::for_table(&TableSpec::with_options(&[("url", "mqtt://broker.invalid")])).unwrap();
        assert_eq!(broker.id_of_client(7, "source"), "plimsoll1a28c89ec36d02d");
    }
}
