//! Multi-level elasticity on a real cluster: observes a job, and carries out what
//! [`plimsoll_tuning::elasticity`] decides.

mod census;
mod command;
mod experiment;
mod fleet;
mod glimpse;
mod hands;
mod job;
mod provider;
mod ramp;
mod rates;
mod reading;
mod record;
mod report;
mod session;
mod shapes;
mod store;
mod task_managers;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_tuning::elasticity::{Settings, Shape};

use self::fleet::Fleet;
pub use self::glimpse::Glimpse;
use self::hands::Hands;
pub use self::provider::Provider;
pub use self::ramp::RampStep;
pub use self::report::Report;
pub use self::session::Session;
use self::store::Store;
use crate::submit::Translate;
use crate::{Rest, Result};

/// Is given what is seen of the job at each look, or else what is wrong.
pub type Show = Box<dyn FnMut(Result<Glimpse, String>)>;

pub struct Options {
    /// Between observations.
    pub interval: Duration,
    /// Its shape gives way to the benchmarked one, and that to the provider's.
    pub settings: Settings,
    /// Without one, only the parallelism is changed.
    pub provider: Option<Provider>,
    /// Keeps what was started, and what was learned.
    pub state: Option<PathBuf>,
    pub is_dry_run: bool,
    /// Hears each decision before it is carried out.
    pub tell: Box<dyn FnMut(&Report)>,
    pub show: Option<Show>,
    /// For a pinned job, which is submitted anew.
    pub translate: Translate,
}

/// Stops all that the record holds. It asks Flink nothing, and so works when the cluster is gone.
pub fn release(rest: &Rest, options: Options) -> Result<()> {
    prepare(rest, options)?.0.release("Everything is to be released", |_| true)
}

fn prepare(rest: &Rest, options: Options) -> Result<(Hands, Arc<Store>)> {
    let Options { mut settings, provider, state, is_dry_run, tell, translate, .. } = options;
    let store = Arc::new(Store::open(state.as_deref(), is_dry_run)?);
    if let Some(provider) = &provider {
        let benchmarked = Shape::best(&store.read_shapes()?);
        settings.shape = provider.shape(benchmarked.unwrap_or(settings.shape));
    }
    let open = |provider| Fleet::open(provider, store.clone(), rest.url(), settings.give_up);
    let fleet = provider.map(open).transpose()?;
    Ok((Hands { fleet, settings, is_dry_run, tell, translate, doubted: Default::default() }, store))
}
