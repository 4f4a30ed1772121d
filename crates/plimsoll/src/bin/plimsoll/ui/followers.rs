//! The open pages, which must be given the last status before the server goes.
//!
//! A page asks again as soon as it is answered, and its request is held until there is news. So it is either
//! waiting here, or on its way back. Only for those on their way does the end of the process wait.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use tokio::sync::watch;

/// A page that has not come back in this time has been closed.
const RETURN_LIMIT: Duration = Duration::from_secs(3);

/// When each of those on their way back was answered, oldest first.
#[derive(Clone, Default)]
pub struct Followers(watch::Sender<VecDeque<Instant>>);

impl Followers {
    pub fn answered(&self) {
        self.0.send_modify(|away| {
            while away.pop_front_if(|at| at.elapsed() > RETURN_LIMIT).is_some() {}
            away.push_back(Instant::now());
        });
    }

    /// Pages are not told apart. If it is taken for the latest, one that was closed still runs out of time.
    pub fn came_back(&self) {
        self.0.send_modify(|away| _ = away.pop_back());
    }

    pub async fn all_back(&self) {
        let Some(latest) = self.0.borrow().back().copied() else { return };
        let mut away = self.0.subscribe();
        let all_back = away.wait_for(|away| away.back().is_none_or(|at| at.elapsed() > RETURN_LIMIT));
        _ = tokio::time::timeout_at((latest + RETURN_LIMIT).into(), all_back).await;
    }
}
