//! Plays a recording through a policy, and counts what that costs.

use plimsoll_engine::keys::hash;
use plimsoll_time::{
    Burst, END_OF_TIME, Experience, KeyAware, KeyedRows, NO_WATERMARK, Observations, PolicySpec, Standing,
};
use serde::Serialize;

use super::clocks::Clocks;
use super::sorted;
use super::trace::{Keys, Trace};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(tag = "policy", rename_all = "kebab-case")]
pub enum Candidate {
    Fixed {
        delay_ms: i64,
    },
    /// Waits for the longest lag seen so far.
    KSlack,
    Gaussian,
    Adaptive {
        late_rate: f64,
    },
}

#[derive(Clone, Copy, Serialize)]
pub struct Cost {
    #[serde(flatten)]
    pub candidate: Candidate,
    pub late: u64,
    pub late_share: f64,
    /// Among the rows that were not late.
    pub median_wait_ms: i64,
    pub mean_wait_ms: f64,
}

#[derive(Serialize)]
pub struct ByKey {
    /// Of the table's watermark.
    pub table: Cost,
    /// Rows that came after their own key had passed their time.
    pub trailing_own_key: u64,
}

/// A recording without the rows that are stamped far ahead.
pub struct Replay<'a> {
    pub trace: &'a Trace,
    pub clocks: Clocks,
    pub events_ms: Vec<i64>,
    pub now_ms: Vec<i64>,
    /// How far each row trails the newest before it, rising.
    pub lags_ms: Vec<i64>,
}

impl<'a> Replay<'a> {
    pub fn new(trace: &'a Trace, late_rate: f64) -> Self {
        let clocks = Clocks::new(trace, late_rate);
        let (events_ms, now_ms) = (kept(&trace.events_ms, &clocks), kept(&clocks.now_ms, &clocks));
        let lags_ms = sorted(events_ms.iter().scan(NO_WATERMARK, |newest_ms, &event_ms| {
            *newest_ms = event_ms.max(*newest_ms);
            Some(*newest_ms - event_ms)
        }));
        Self { trace, clocks, events_ms, now_ms, lags_ms }
    }

    /// The shortest fixed delay that leaves at most `late_rate` of the rows behind.
    pub fn best_delay_ms(&self, late_rate: f64) -> i64 {
        let last = self.lags_ms.len() - 1;
        self.lags_ms[last.saturating_sub((late_rate * self.lags_ms.len() as f64) as usize)]
    }

    /// The watermark in force as each row arrives. Only the adaptive policy is shown the rows that are far
    /// ahead: one of them would ruin any of the others, and leave nothing to compare.
    pub fn watermarks(&self, candidate: Candidate) -> Vec<i64> {
        let spared = |spec: PolicySpec| {
            let arrivals_ms = self.trace.arrivals_ms.as_ref().map(|_| self.now_ms.as_slice());
            play(&spec, &self.events_ms, arrivals_ms).0
        };
        match candidate {
            Candidate::Fixed { delay_ms } => spared(PolicySpec::Fixed { delay_ms }),
            Candidate::Gaussian => spared(PolicySpec::gaussian()),
            Candidate::KSlack => k_slack(&self.events_ms),
            Candidate::Adaptive { late_rate } => {
                kept(&self.play_whole(&PolicySpec::adaptive(late_rate)).0, &self.clocks)
            }
        }
    }

    /// The watermarks and bursts of the whole trace, wrong clocks and all.
    pub fn play_whole(&self, spec: &PolicySpec) -> (Vec<i64>, Vec<Burst>) {
        play(spec, &self.trace.events_ms, self.trace.arrivals_ms.as_deref())
    }

    /// A row waits for the first later arrival that finds the watermark at or past its time, or for the end.
    pub fn cost(&self, candidate: Candidate) -> Cost {
        self.cost_under(candidate, &self.watermarks(candidate))
    }

    /// What naming the key would change for the adaptive policy.
    pub fn by_key(&self, keys: &Keys, late_rate: f64) -> Option<ByKey> {
        let (trace, spec) = (self.trace, PolicySpec::adaptive(late_rate));
        let key_hashes = &Vec::from_iter(keys.of_rows.iter().map(|key| hash(&key.to_le_bytes())));
        let (events_ms, arrivals_ms) = (&trace.events_ms, trace.arrivals_ms.as_deref());
        let rows = KeyedRows { events_ms, arrivals_ms, key_hashes, key_name: &|_| String::new() };
        let [others_ms, ceiling_ms, stop_above_ms] = [END_OF_TIME; _];
        let standing = Standing { watermark_ms: NO_WATERMARK, others_ms, ceiling_ms, stop_above_ms };
        let (mut seen, mut key_times_ms) = (Observations::default(), Vec::new());
        let (mut policy, mut experience) = (spec.build(), Experience::default());
        KeyAware::new(&spec, None).ok()??.observe(
            (policy.as_mut(), &mut experience),
            &rows,
            standing,
            &mut seen,
            &mut key_times_ms,
        );

        let marks_ms = in_force(&seen, events_ms.len());
        let mut reached_ms = vec![NO_WATERMARK; keys.names.len()];
        let trails_own_key = |&row: &usize| {
            let reached_ms = &mut reached_ms[keys.of_rows[row] as usize];
            events_ms[row] < std::mem::replace(reached_ms, key_times_ms[row].max(*reached_ms))
        };
        Some(ByKey {
            trailing_own_key: (0..events_ms.len()).filter(trails_own_key).count() as u64,
            table: self.cost_under(Candidate::Adaptive { late_rate }, &kept(&marks_ms, &self.clocks)),
        })
    }

    fn cost_under(&self, candidate: Candidate, marks_ms: &[i64]) -> Cost {
        let rows = self.events_ms.len();
        let wait_ms = |row: usize| {
            let release = row + 1 + count_below(&marks_ms[row + 1..], self.events_ms[row]);
            (self.now_ms[release.min(rows - 1)] - self.now_ms[row]).max(0)
        };
        let mut waits_ms: Vec<i64> =
            (0..rows).filter(|&row| self.events_ms[row] >= marks_ms[row]).map(wait_ms).collect();
        let late = (rows - waits_ms.len()) as u64;
        waits_ms.resize(waits_ms.len().max(1), 0);
        let middle = (waits_ms.len() - 1) / 2;
        Cost {
            candidate,
            late,
            late_share: late as f64 / rows as f64,
            median_wait_ms: *waits_ms.select_nth_unstable(middle).1,
            mean_wait_ms: waits_ms.iter().map(|&wait_ms| wait_ms as f64).sum::<f64>() / waits_ms.len() as f64,
        }
    }
}

fn kept(values: &[i64], clocks: &Clocks) -> Vec<i64> {
    values
        .iter()
        .zip(&clocks.is_far_ahead)
        .filter(|&(_, &is_ahead)| !is_ahead)
        .map(|(&value, _)| value)
        .collect()
}

/// The answer is nearly always small, so the search widens from the start.
fn count_below(rising: &[i64], bound: i64) -> usize {
    let mut reach = 16;
    while rising.get(reach).is_some_and(|&value| value < bound) {
        reach *= 4;
    }
    rising[..reach.min(rising.len())].partition_point(|&value| value < bound)
}

fn play(spec: &PolicySpec, events_ms: &[i64], arrivals_ms: Option<&[i64]>) -> (Vec<i64>, Vec<Burst>) {
    let (mut policy, mut seen) = (spec.build(), Observations::default());
    policy.observe(events_ms, arrivals_ms, i64::MAX, &mut seen);
    (in_force(&seen, events_ms.len()), policy.report().bursts)
}

/// The watermark as each row arrives.
fn in_force(seen: &Observations, rows: usize) -> Vec<i64> {
    let (mut marks_ms, mut in_force_ms) = (Vec::with_capacity(rows), NO_WATERMARK);
    for advance in &seen.advances {
        marks_ms.resize(advance.row + 1, in_force_ms);
        in_force_ms = advance.watermark_ms;
    }
    marks_ms.resize(rows, in_force_ms);
    marks_ms
}

fn k_slack(events_ms: &[i64]) -> Vec<i64> {
    let (mut newest_ms, mut slack_ms, mut watermark_ms) = (NO_WATERMARK, 0, NO_WATERMARK);
    let in_force = |&event_ms: &i64| {
        let before_ms = watermark_ms;
        newest_ms = newest_ms.max(event_ms);
        slack_ms = slack_ms.max(newest_ms - event_ms);
        watermark_ms = watermark_ms.max(newest_ms - slack_ms);
        before_ms
    };
    events_ms.iter().map(in_force).collect()
}
