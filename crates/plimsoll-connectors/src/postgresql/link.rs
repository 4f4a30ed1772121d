//! One connection, on which no request waits in silence.

use std::error::Error as _;
use std::pin::pin;
use std::time::Duration;

use postgres_native_tls::MakeTlsConnector;
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};

use super::server::Server;
use crate::delivery::{Fault, Retries};
use crate::text::printable;

/// After this long, a login is given up, and any other request shows in the status.
const ANSWER_LIMIT: Duration = Duration::from_secs(5);
/// How the client words failures that no retry mends.
const LASTING_WORDS: [&str; 3] = ["certificate verify failed", "does not support TLS", "password missing"];

pub(super) enum Failure {
    Server(tokio_postgres::Error),
    Other(Fault),
}

impl Failure {
    pub fn lasting(why: String) -> Self {
        Self::Other(Fault::Lasting(why))
    }

    /// Whether the server's code for it starts with `class`.
    pub fn is_of(&self, class: &str) -> bool {
        matches!(self, Self::Server(error) if error.code().is_some_and(|state| state.code().starts_with(class)))
    }

    /// The column of a table that the server says it is about.
    pub fn column(&self) -> Option<&str> {
        let Self::Server(error) = self else { return None };
        error.as_db_error()?.column()
    }

    pub fn reason(self) -> String {
        self.into_fault().into_reason()
    }

    pub fn into_fault(self) -> Fault {
        let error = match self {
            Self::Server(error) => error,
            Self::Other(fault) => return fault,
        };
        let Some(refusal) = error.as_db_error() else {
            let why = error.source().map_or(error.to_string(), |cause| format!("{error}: {cause}"));
            let is_lasting = LASTING_WORDS.iter().any(|words| why.contains(words));
            return if is_lasting { Fault::Lasting(why) } else { Fault::Passing(why) };
        };
        let detail = refusal.detail().map(|detail| format!(" ({})", detail.trim_end_matches('.')));
        let why = printable(&format!("{}{}", refusal.message(), detail.unwrap_or_default()));
        if is_passing(refusal.code()) { Fault::Passing(why) } else { Fault::Lasting(why) }
    }
}

impl From<plimsoll_engine::Error> for Failure {
    fn from(error: plimsoll_engine::Error) -> Self {
        Self::Other(error.into())
    }
}

fn is_passing(state: &SqlState) -> bool {
    // A broken connection, a deadlock, a lack of resources, a shutdown, and a fault of the machine.
    ["08", "40", "53", "57", "58"].iter().any(|class| state.code().starts_with(class))
        || [
            SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT,
            SqlState::LOCK_NOT_AVAILABLE,
            SqlState::READ_ONLY_SQL_TRANSACTION,
        ]
        .contains(state)
}

/// A program may run a job from within a runtime of its own, on whose threads ours may not be entered.
struct Driver(Option<Runtime>);

impl Driver {
    fn run<T: Send>(&self, work: impl Future<Output = T> + Send) -> T {
        let runtime = self.0.as_ref().expect("it is taken only when dropped");
        let outcome = std::thread::scope(|scope| scope.spawn(|| runtime.block_on(work)).join());
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // A look-up of a name may still be running.
        self.0.take().map(Runtime::shutdown_background).unwrap_or_default();
    }
}

/// Dropping it rolls back what is open. It names no statement, so that it works through a pooler.
pub(super) struct Link {
    client: Client,
    driver: Driver,
    retries: Retries,
}

fn unanswered() -> Failure {
    Failure::Other(Fault::Passing(format!("the server has not answered for {} s", ANSWER_LIMIT.as_secs())))
}

impl Link {
    pub fn connect(server: &Server, retries: &Retries) -> Result<Self, Failure> {
        let runtime = Builder::new_current_thread().enable_all().build();
        let driver = Driver(Some(runtime.map_err(|cause| Failure::lasting(cause.to_string()))?));
        let client = driver.run(async {
            let login = server.config.connect(MakeTlsConnector::new(server.tls.clone()));
            let (client, connection) =
                timeout(ANSWER_LIMIT, login).await.map_err(|_| unanswered())?.map_err(Failure::Server)?;
            tokio::spawn(connection);
            Ok::<_, Failure>(client)
        })?;
        Ok(Self { client, driver, retries: retries.clone() })
    }

    /// The server may be waiting for a lock, so only a job that is leaving gives up.
    fn answer<T: Send>(
        &self,
        request: impl Future<Output = Result<T, tokio_postgres::Error>> + Send,
    ) -> Result<T, Failure> {
        let Retries { control, subject, .. } = &self.retries;
        self.driver.run(async {
            let mut request = pin!(request);
            loop {
                match timeout(ANSWER_LIMIT, &mut request).await {
                    Ok(answer) => return answer.map_err(Failure::Server),
                    Err(_) if control.is_leaving() => return Err(unanswered()),
                    Err(_) => control.set_trouble(subject, Some(unanswered().reason())),
                }
            }
        })
    }

    pub fn run(&self, statements: &str) -> Result<(), Failure> {
        self.answer(self.client.batch_execute(statements))
    }

    pub fn query(&self, statement: &str, texts: &[&str]) -> Result<Vec<Row>, Failure> {
        let parameters: Vec<_> = texts.iter().map(|text| (text as &(dyn ToSql + Sync), Type::TEXT)).collect();
        self.answer(self.client.query_typed(statement, &parameters))
    }

    /// For a query whose columns are all text.
    pub fn texts<const N: usize>(&self, query: &str, texts: &[&str]) -> Result<Vec<[String; N]>, Failure> {
        let rows = self.query(query, texts)?;
        Ok(rows
            .iter()
            .map(|row| std::array::from_fn(|column| row.try_get(column).unwrap_or_default()))
            .collect())
    }
}
