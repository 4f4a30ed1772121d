//! The open pages, which must be given the last status before the server goes.
//!
//! A page asks again as soon as it is answered, and its request is held until there is news. So it is either
//! waiting here, or on its way back. Only for those on their way does the end of the process wait.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use tokio::sync::watch;

/// A page that has not come back in this time has been closed.
const RETURN_LIMIT: Duration = Duration::from_secs(3);

/// When each of those on their way back was answered, by the number that it gave itself.
#[derive(Clone, Default)]
pub struct Followers(watch::Sender<HashMap<u32, Instant>>);

impl Followers {
    pub fn answered(&self, page: u32) {
        self.0.send_modify(|away| {
            away.retain(|_, at| at.elapsed() < RETURN_LIMIT);
            away.insert(page, Instant::now());
        });
    }

    pub fn came_back(&self, page: u32) {
        self.0.send_modify(|away| _ = away.remove(&page));
    }

    pub async fn all_back(&self) {
        let Some(latest) = self.0.borrow().values().max().copied() else { return };
        let mut away = self.0.subscribe();
        let all_back = away.wait_for(|away| away.values().all(|at| at.elapsed() >= RETURN_LIMIT));
        _ = tokio::time::timeout_at((latest + RETURN_LIMIT).into(), all_back).await;
    }
}
