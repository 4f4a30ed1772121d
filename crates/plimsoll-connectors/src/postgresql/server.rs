//! Where a server is, and how to log in to it, from a JDBC URL.
//!
//! No message quotes the URL, since a password with an unescaped sign in it could be in any part.

use std::path::Path;
use std::time::Duration;

use native_tls::{Certificate, Identity, TlsConnector};
use tokio_postgres::Config;
use tokio_postgres::config::{SslMode, TargetSessionAttrs};

use crate::options::{OptionError, Options, did_you_mean, percent_decoded};
use crate::table::TableSpec;

const FORM: &str = "it must look like jdbc:postgresql://host:5432/database";
const DEFAULT_PORT: u16 = 5432;
/// For each address, so that the next is tried in time.
const CONNECT_LIMIT: Duration = Duration::from_secs(2);
const KEEP_ALIVE: Duration = Duration::from_secs(10);
/// A connection is lost once the server's machine has acknowledged nothing for this long.
const SILENCE_LIMIT: Duration = Duration::from_secs(60);
const PARAMETERS: [&str; 9] = [
    "user",
    "password",
    "ssl",
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "currentSchema",
    "ApplicationName",
];
/// These tune the Java driver.
const IGNORED_PARAMETERS: [&str; 8] = [
    "connectTimeout",
    "loginTimeout",
    "prepareThreshold",
    "reWriteBatchedInserts",
    "socketTimeout",
    "stringtype",
    "targetServerType",
    "tcpKeepAlive",
];

/// It has no `Debug`, since it holds the password.
pub(super) struct Server {
    /// The hosts and their ports.
    pub address: String,
    pub database: String,
    pub search_path: Option<String>,
    pub config: Config,
    pub tls: TlsConnector,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Security {
    Disable,
    Prefer,
    Require,
    VerifyAuthority,
    VerifyFull,
}

impl Server {
    pub fn for_table(table: &TableSpec) -> Result<Self, OptionError> {
        let options = &table.options;
        let mut server = Self::parse(options.required("url")?, &table.folder)
            .map_err(|why| OptionError::new("url", format!("'url': {why}")))?;
        if let Some(user) = options.text("username") {
            server.config.user(user);
        }
        if let Some(password) = options.text("password") {
            server.config.password(password);
        }
        if server.config.get_user().is_none() {
            options.required("username")?;
        }
        Ok(server)
    }

    fn parse(url: &str, folder: &Path) -> Result<Self, String> {
        let rest = url
            .strip_prefix("jdbc:postgresql://")
            .ok_or(format!("only PostgreSQL is supported, so {FORM}"))?;
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        let parts = place.split_once('/').filter(|(_, name)| !name.is_empty() && !name.contains(['@', '=']));
        let (address, database) = parts.ok_or(FORM)?;
        let (parameters, mut config) = (parameters(query)?, Config::new());
        for host in address.split(',') {
            let (host, port) = host_and_port(host).ok_or(FORM)?;
            config.host(host).port(port);
        }
        if address.contains(',') {
            config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        }
        if let Some(user) = parameters.text("user") {
            config.user(user);
        }
        if let Some(password) = parameters.text("password") {
            config.password(password);
        }
        let (database, security) = (decoded(database), security(&parameters).map_err(|error| error.message)?);
        config
            .dbname(&database)
            .application_name(parameters.text("ApplicationName").unwrap_or("plimsoll"))
            .connect_timeout(CONNECT_LIMIT)
            .keepalives_idle(KEEP_ALIVE)
            .keepalives_interval(KEEP_ALIVE)
            .tcp_user_timeout(SILENCE_LIMIT)
            .ssl_mode(match security {
                Security::Disable => SslMode::Disable,
                Security::Prefer => SslMode::Prefer,
                _ => SslMode::Require,
            });
        let search_path = parameters.text("currentSchema").map(Into::into);
        let tls = tls_connector(&parameters, security, folder)?;
        Ok(Self { address: address.into(), database, search_path, config, tls })
    }
}

fn decoded(text: &str) -> String {
    percent_decoded(&text.replace('+', " "))
}

fn host_and_port(address: &str) -> Option<(&str, u16)> {
    let (host, port) = match address.rsplit_once(':').filter(|_| !address.ends_with(']')) {
        Some((host, port)) => (host, port.parse().ok()?),
        None => (address, DEFAULT_PORT),
    };
    let host = host.trim_start_matches('[').trim_end_matches(']');
    (!host.is_empty() && host.chars().all(|c| c.is_alphanumeric() || ".-_:".contains(c)))
        .then_some((host, port))
}

fn parameters(query: &str) -> Result<Options, String> {
    let parameter = |(index, pair): (usize, &str)| {
        let (name, value) = pair.split_once('=').unwrap_or((pair, "true"));
        if PARAMETERS.contains(&name) || IGNORED_PARAMETERS.contains(&name) {
            return Ok((name.to_owned(), decoded(value)));
        }
        let hint = did_you_mean(name, PARAMETERS);
        Err(format!("parameter {} is not one of {}{hint}", index + 1, PARAMETERS.join(", ")))
    };
    query
        .split('&')
        .filter(|pair| !pair.is_empty())
        .enumerate()
        .map(parameter)
        .collect::<Result<_, _>>()
        .map(Options)
}

fn security(parameters: &Options) -> Result<Security, OptionError> {
    let modes = [
        ("disable", Security::Disable),
        ("allow", Security::Prefer),
        ("prefer", Security::Prefer),
        ("require", Security::Require),
        ("verify-ca", Security::VerifyAuthority),
        ("verify-full", Security::VerifyFull),
    ];
    Ok(match parameters.choice("sslmode", &modes)? {
        Some(Security::Require) if parameters.text("sslrootcert").is_some() => Security::VerifyAuthority,
        // Anyone can get a certificate from one of the system's authorities, for a name of their own.
        Some(Security::VerifyAuthority) if parameters.text("sslrootcert").is_none() => {
            return Err(OptionError::new(
                "sslmode",
                "sslmode=verify-ca needs sslrootcert, the authority to trust; to trust the system's, use \
                 sslmode=verify-full, which also checks the host's name",
            ));
        }
        Some(security) => security,
        None if parameters.flag("ssl")? == Some(true) => Security::VerifyFull,
        None => Security::Prefer,
    })
}

fn tls_connector(parameters: &Options, security: Security, folder: &Path) -> Result<TlsConnector, String> {
    let read = |name: &str| {
        let read =
            |path| std::fs::read(folder.join(path)).map_err(|cause| format!("cannot read {path}: {cause}"));
        parameters.text(name).map(read).transpose()
    };
    let mut builder = TlsConnector::builder();
    builder.danger_accept_invalid_certs(security < Security::VerifyAuthority);
    builder.danger_accept_invalid_hostnames(security < Security::VerifyFull);
    if let Some(pem) = read("sslrootcert")? {
        let authorities = Certificate::stack_from_pem(&pem).ok().filter(|stack| !stack.is_empty());
        builder.disable_built_in_roots(true);
        for authority in authorities.ok_or("sslrootcert holds no certificate in PEM form")? {
            builder.add_root_certificate(authority);
        }
    }
    match (read("sslcert")?, read("sslkey")?) {
        (None, None) => {}
        (Some(certificate), Some(key)) => {
            let forms = "sslcert must be PEM, and sslkey unencrypted PKCS #8 in PEM";
            builder.identity(
                Identity::from_pkcs8(&certificate, &key).map_err(|cause| format!("{forms}: {cause}"))?,
            );
        }
        _ => return Err("sslcert and sslkey go together".into()),
    }
    builder.build().map_err(|cause| format!("cannot set up TLS: {cause}"))
}

#[cfg(test)]
mod tests {
    use tokio_postgres::config::Host;

    use super::*;

    #[test]
    fn a_url_gives_hosts_a_database_and_a_login() {
        let url =
            "jdbc:postgresql://[::1],localhost:6000/my%20db?user=me&password=a%26b+c&stringtype=unspecified";
        let config = Server::parse(url, Path::new(".")).unwrap().config;
        assert_eq!(config.get_hosts(), ["::1", "localhost"].map(|host| Host::Tcp(host.into())));
        assert_eq!((config.get_ports(), config.get_dbname()), (&[5432, 6000][..], Some("my db")));
        assert_eq!((config.get_user(), config.get_password()), (Some("me"), Some(&b"a&b c"[..])));
    }
}
