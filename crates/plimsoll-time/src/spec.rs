//! From a policy's settings to the running policy.

use crate::adaptive::{Adaptive, StateV1};
use crate::fixed::{self, Fixed};
use crate::gaussian::{self, Gaussian};
use crate::snapshot::{Kind, decode};
use crate::{Policy, PolicySpec, SnapshotError};

impl PolicySpec {
    /// The adaptive policy, with no floor or ceiling on the wait.
    pub fn adaptive(late_rate: f64) -> Self {
        Self::Adaptive { late_rate, min_wait_ms: 0, max_wait_ms: None }
    }

    /// The Gaussian policy with its default settings.
    pub fn gaussian() -> Self {
        Self::Gaussian { period_ms: 1000, history_periods: 10, confidence: 0.95 }
    }

    /// A policy that has seen no row.
    pub fn build(&self) -> Box<dyn Policy> {
        self.start(None).expect("only a snapshot can be refused")
    }

    /// A policy with these settings that goes on from a [`Policy::snapshot`] of the same kind of policy.
    pub fn restore(&self, snapshot: &[u8]) -> Result<Box<dyn Policy>, SnapshotError> {
        self.start(Some(snapshot))
    }

    fn start(&self, snapshot: Option<&[u8]>) -> Result<Box<dyn Policy>, SnapshotError> {
        Ok(match *self {
            Self::Fixed { delay_ms } => {
                let saved =
                    snapshot.map(|bytes| decode::<_, fixed::State>(Kind::Fixed, bytes)).transpose()?;
                Box::new(Fixed::new(delay_ms, saved))
            }
            Self::Gaussian { period_ms, history_periods, confidence } => {
                let saved =
                    snapshot.map(|bytes| decode::<_, gaussian::State>(Kind::Gaussian, bytes)).transpose()?;
                Box::new(Gaussian::new(period_ms, history_periods, confidence, saved))
            }
            Self::Adaptive { late_rate, min_wait_ms, max_wait_ms } => {
                let saved = snapshot.map(|bytes| decode::<_, StateV1>(Kind::Adaptive, bytes)).transpose()?;
                Box::new(Adaptive::new(late_rate, min_wait_ms, max_wait_ms, saved))
            }
        })
    }
}
