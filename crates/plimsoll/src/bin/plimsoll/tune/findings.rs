//! Everything that is reported of a recording, as figures. `--json` prints this.

use std::cmp::Reverse;

use plimsoll_engine::format_time;
use plimsoll_time::{Burst, PolicySpec};
use serde::Serialize;

use super::advice::{Advice, round_delays_ms};
use super::keys::{KeyFindings, KeyShare};
use super::replay::{ByKey, Candidate, Cost, Replay};
use super::{TuneArgs, quantile, sorted};

const USUAL_LATE_RATES: [f64; 2] = [0.01, 0.001];
/// A job whose adaptive watermark leaves more than this late fails.
pub const HOPELESS_SHARE: f64 = 0.25;
const MOST_ROUND_DELAYS: usize = 5;

#[derive(Serialize)]
pub struct Findings {
    pub input: String,
    pub rows: u64,
    pub rejected: u64,
    pub first_reject: Option<String>,
    /// These are left out of every figure below.
    pub far_ahead: u64,
    pub span_ms: i64,
    pub longest_silence_ms: i64,
    pub out_of_order: u64,
    pub arrival_is_empty: bool,
    /// Rows whose arrival is earlier than that of the row before.
    pub arrivals_out_of_order: u64,
    /// From event to arrival.
    pub delay_ms: Option<Distribution>,
    /// Behind the newest event time.
    pub lag_ms: Distribution,
    pub late_rate: f64,
    pub policies: Vec<Cost>,
    /// The adaptive policy at `late_rate`, which the bursts and the keys also refer to.
    pub adaptive: Cost,
    pub best_fixed: Cost,
    /// The adaptive policy, unless another of `policies` beats it or it leaves too many rows late.
    pub suggested: Cost,
    /// What the best fixed delay leaves late if it sees the rows that are far ahead.
    pub best_fixed_late_with_far_ahead: u64,
    /// The largest first.
    pub bursts: Vec<BurstFinding>,
    /// The column that was taken as the key, if none was named.
    pub likely_key: Option<String>,
    pub keys: Option<KeyFindings>,
    /// The adaptive policy at `late_rate`, were the table to name its key.
    pub by_key: Option<ByKey>,
    #[serde(flatten)]
    pub advice: Advice,
}

#[derive(Serialize)]
pub struct Distribution {
    pub min: i64,
    pub p50: i64,
    pub p90: i64,
    pub p99: i64,
    pub p999: i64,
    pub max: i64,
}

#[derive(Serialize)]
pub struct BurstFinding {
    /// Counts from 1.
    pub first_row: u64,
    pub at: String,
    pub rows: u64,
    /// How far the worst row was behind the watermark.
    pub depth_ms: i64,
    pub keys: Vec<KeyShare>,
}

impl Distribution {
    fn of(sorted: &[i64]) -> Self {
        let [min, p50, p90, p99, p999, max] =
            [0.0, 0.5, 0.9, 0.99, 0.999, 1.0].map(|share| quantile(sorted, share));
        Self { min, p50, p90, p99, p999, max }
    }
}

impl Findings {
    pub fn new(replay: &Replay, args: &TuneArgs) -> Self {
        let (trace, late_rate) = (replay.trace, args.late_rate);
        let (marks_ms, mut bursts) = replay.play_whole(&PolicySpec::adaptive(late_rate));
        bursts.sort_by_key(|burst| Reverse(burst.rows_behind));
        let (rows, has_arrivals) = (trace.events_ms.len(), trace.arrivals_ms.is_some());
        let timed =
            (0..rows).filter(|&row| has_arrivals && trace.has_delay(row) && !replay.clocks.is_far_ahead[row]);
        let delays_ms = sorted(timed.map(|row| replay.clocks.now_ms[row] - trace.events_ms[row]));
        let delay_ms = replay.best_delay_ms(late_rate);
        let (exposed_ms, _) = replay.play_whole(&PolicySpec::Fixed { delay_ms });
        let (earliest_ms, latest_ms) = (replay.events_ms.iter().min(), replay.events_ms.iter().max());
        let policies: Vec<Cost> = candidates(replay, args).into_iter().map(|it| replay.cost(it)).collect();
        let adaptive = replay.cost(Candidate::Adaptive { late_rate });
        let by_key = trace.keys.as_ref().and_then(|keys| replay.by_key(keys, late_rate));
        let suggested = suggest(&policies, adaptive, late_rate);
        Self {
            input: trace.name.clone(),
            rows: rows as u64,
            rejected: trace.rejected,
            first_reject: trace.first_reject.clone(),
            far_ahead: (rows - replay.events_ms.len()) as u64,
            span_ms: latest_ms.zip(earliest_ms).map_or(0, |(latest, earliest)| latest - earliest),
            longest_silence_ms: replay.now_ms.array_windows().map(|[a, b]| b - a).fold(0, i64::max),
            out_of_order: replay.lags_ms.iter().filter(|&&lag_ms| lag_ms > 0).count() as u64,
            arrival_is_empty: args.input.arrival.is_some() && !has_arrivals,
            arrivals_out_of_order: replay
                .now_ms
                .array_windows()
                .filter(|[a, b]| has_arrivals && b < a)
                .count() as u64,
            delay_ms: (!delays_ms.is_empty()).then(|| Distribution::of(&delays_ms)),
            lag_ms: Distribution::of(&replay.lags_ms),
            late_rate,
            policies,
            adaptive,
            suggested,
            best_fixed: replay.cost(Candidate::Fixed { delay_ms }),
            best_fixed_late_with_far_ahead: trace
                .events_ms
                .iter()
                .zip(&exposed_ms)
                .filter(|(event, mark)| event < mark)
                .count() as u64,
            bursts: bursts.iter().map(|burst| BurstFinding::new(burst, replay, &marks_ms)).collect(),
            keys: trace.keys.as_ref().map(|keys| keys.findings(replay, &marks_ms)),
            likely_key: trace.likely_key.clone(),
            by_key,
            advice: Advice::new(
                &trace.columns[..1 + usize::from(has_arrivals)],
                late_rate,
                delay_ms,
                suggested.candidate,
            ),
        }
    }

    /// The rows that the figures count.
    pub fn rows_counted(&self) -> u64 {
        self.rows - self.far_ahead
    }
}

impl BurstFinding {
    fn new(burst: &Burst, replay: &Replay, marks_ms: &[i64]) -> Self {
        let (trace, first) = (replay.trace, burst.first_row as usize);
        let behind = (first..marks_ms.len()).filter(|&row| trace.events_ms[row] < marks_ms[row]);
        let keys =
            trace.keys.as_ref().map(|keys| keys.largest_among(behind.take(burst.rows_behind as usize)));
        Self {
            first_row: burst.first_row + 1,
            at: format_time(replay.clocks.now_ms[first]),
            rows: burst.rows_behind,
            depth_ms: burst.depth_ms,
            keys: keys.unwrap_or_default(),
        }
    }
}

fn suggest(policies: &[Cost], adaptive: Cost, late_rate: f64) -> Cost {
    let is_beaten = |cost: &Cost, wait: fn(&Cost) -> f64| {
        let (late, wait_ms) = (cost.late, wait(cost));
        policies
            .iter()
            .any(|it| it.late <= late && wait(it) <= wait_ms && (it.late < late || wait(it) < wait_ms))
    };
    let flaws = |cost: &Cost| {
        let is_over = cost.late_share
            > if cost.candidate == adaptive.candidate { late_rate.max(HOPELESS_SHARE) } else { late_rate };
        let beaten = [is_beaten(cost, |it| it.mean_wait_ms), is_beaten(cost, |it| it.median_wait_ms as f64)];
        (beaten, is_over, cost.candidate != adaptive.candidate)
    };
    // K-slack cannot be declared.
    let declarable = policies.iter().filter(|cost| cost.candidate != Candidate::KSlack);
    *declarable
        .min_by(|a, b| flaws(a).cmp(&flaws(b)).then(a.mean_wait_ms.total_cmp(&b.mean_wait_ms)))
        .unwrap_or(&adaptive)
}

fn candidates(replay: &Replay, args: &TuneArgs) -> Vec<Candidate> {
    let (usual_lag_ms, longest_lag_ms) = (quantile(&replay.lags_ms, 0.9), quantile(&replay.lags_ms, 1.0));
    let shortest_lag_ms = replay.lags_ms.iter().copied().find(|&lag_ms| lag_ms > 0).unwrap_or(0);
    let mut round: Vec<i64> =
        round_delays_ms().filter(|&ms| ms >= usual_lag_ms.max(shortest_lag_ms)).collect();
    round.truncate(round.partition_point(|&ms| ms < longest_lag_ms) + usize::from(longest_lag_ms > 0));
    // From the longest down, so that a delay which loses nothing is among them.
    let round = round.iter().rev().step_by(round.len().div_ceil(MOST_ROUND_DELAYS).max(1)).copied();
    let asked = args.delay.iter().map(|delay| i64::try_from(delay.as_millis()).unwrap_or(i64::MAX));
    let mut delays_ms = sorted(round.chain(asked).chain([0, replay.best_delay_ms(args.late_rate)]));
    delays_ms.dedup();

    let mut late_rates = [&USUAL_LATE_RATES[..], &[args.late_rate]].concat();
    late_rates.sort_by(|a, b| b.total_cmp(a));
    late_rates.dedup();
    let fixed = delays_ms.into_iter().map(|delay_ms| Candidate::Fixed { delay_ms });
    let adaptive = late_rates.into_iter().map(|late_rate| Candidate::Adaptive { late_rate });
    fixed.chain([Candidate::KSlack, Candidate::Gaussian]).chain(adaptive).collect()
}
