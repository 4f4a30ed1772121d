//! Measures a running job for the controller of `plimsoll-tuning`.

mod shape;
mod stopwatch;
mod tally;

use std::str::FromStr;

use plimsoll_tuning::Layout;

pub(crate) use self::shape::{INTAKE_REGIONS, Shape};
pub(crate) use self::stopwatch::{Spent, Stopwatch};
pub(crate) use self::tally::{Tallies, Tally};

/// Who chooses the layout.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Tuning {
    /// The planner at first, and then the controller.
    #[default]
    Auto,
    /// The controller, from one pipeline and one replica in each region.
    FromSingle,
    /// One pipeline and one replica in each region, for good.
    Single,
    Pinned(Layout),
    /// Each in turn, again and again, to measure the pause.
    Cycle(Vec<Layout>),
    /// A new layout every few milliseconds, from this seed, to show that no result depends on it.
    Random(u64),
}

impl Tuning {
    /// Why a job starts with the layout that it does.
    pub(crate) fn first_reason(&self) -> &'static str {
        match self {
            Self::Auto => {
                "The first layout is planned from guessed costs. It changes when measurements show that another is faster."
            }
            Self::Single | Self::Pinned(_) => "The layout is pinned, and will not change.",
            Self::FromSingle | Self::Cycle(_) | Self::Random(_) => {
                "The first layout is the one that was asked for."
            }
        }
    }
}

impl FromStr for Tuning {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "auto" => Ok(Self::Auto),
            "from-single" => Ok(Self::FromSingle),
            "single" => Ok(Self::Single),
            "random" => Ok(Self::Random(0)),
            _ if text.contains('/') => {
                text.split('/').map(str::parse).collect::<Result<_, _>>().map(Self::Cycle)
            }
            _ => text.parse().map(Self::Pinned),
        }
    }
}
