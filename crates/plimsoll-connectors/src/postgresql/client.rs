//! Runs transactions, and connects again after an outage.

use std::sync::Arc;

use plimsoll_engine::{Context, Refusals, Result};

use super::Target;
use super::link::Failure;
use super::session::Session;
use crate::delivery::{Retries, while_opening};

pub(super) struct Client {
    target: Arc<Target>,
    pub retries: Retries,
    pub refusals: Refusals,
    /// Absent after a failure.
    session: Option<Session>,
}

impl Client {
    /// A sink that is resumed has reached its server before, so it waits for it as a running one does.
    pub fn open(target: &Arc<Target>, context: &Context, is_resumed: bool) -> Result<Self> {
        let place = format!("PostgreSQL table {} at {}", target.table, target.server.address);
        let retries = Retries {
            subject: format!("output to {place}"),
            action: format!("write to {place}"),
            control: context.control.clone(),
            limit: target.max_retries,
        };
        let refusals = context.refusals.clone();
        let open = || Session::open(target, &retries, refusals.is_strict()).map_err(Failure::into_fault);
        let session = match is_resumed {
            true => retries.persist(|_| open())?,
            false => while_opening(&retries.action, open)?,
        };
        context.control.set_trouble(&retries.subject, None);
        Ok(Self { target: target.clone(), retries, refusals, session: Some(session) })
    }

    /// Commits what `work` does. After an outage it is done again, though the commit may have got through.
    pub fn transact<T>(&mut self, mut work: impl FnMut(&Session) -> Result<T, Failure>) -> Result<T> {
        let mut attempt = || {
            let open = || Session::open(&self.target, &self.retries, self.refusals.is_strict());
            let mut session = self.session.take().map_or_else(open, Ok)?;
            let value = session.commit(&mut work)?;
            self.session = Some(session);
            Ok(value)
        };
        self.retries.persist(|_| attempt().map_err(Failure::into_fault))
    }
}
