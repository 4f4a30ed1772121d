//! The findings in words, which the terminal and the page both show.

use indicatif::HumanCount;
use plimsoll_connectors::text::printable;
use serde::Serialize;

use super::clocks::FAR_AHEAD_MS;
use super::findings::{BurstFinding, Distribution, Findings, HOPELESS_SHARE};
use super::keys::{KeyFindings, KeyShare};
use super::replay::{Candidate, Cost};

const MOST_LISTED: usize = 5;
const NOTABLE_SILENCE_MS: i64 = 60_000;
/// Several receivers' clocks never quite agree, so a few arrivals out of order mean nothing.
const NOTABLE_SHARE_OF_ARRIVALS: f64 = 0.01;

#[derive(Serialize)]
pub struct Account {
    pub headline: String,
    pub notes: Vec<String>,
    pub delays: Table,
    pub policies: Table,
    pub legend: String,
    pub bursts: Vec<String>,
    pub keys: Vec<String>,
    /// A sentence and its line of SQL, the recommended one last.
    pub advice: [(String, String); 2],
}

/// The first column is a label, and the others are figures.
#[derive(Serialize)]
pub struct Table {
    pub header: Vec<&'static str>,
    pub rows: Vec<Row>,
}

#[derive(Serialize)]
pub struct Row {
    pub cells: Vec<String>,
    pub remark: String,
}

impl Account {
    pub fn new(findings: &Findings) -> Self {
        let rows = findings.rows_counted();
        let clock = if findings.delay_ms.is_some() { "by the arrival clock" } else { "in event time" };
        Self {
            headline: format!(
                "{}: {} over {}, {} of them out of order.",
                printable(&findings.input),
                count(findings.rows, "row"),
                duration(findings.span_ms as f64),
                share(findings.out_of_order, rows),
            ),
            notes: notes(findings),
            delays: Table {
                header: vec!["", "least", "median", "90%", "99%", "99.9%", "most"],
                rows: (findings.delay_ms.iter().map(|delays| delay_row("event to arrival", delays)))
                    .chain([delay_row("behind the newest row", &findings.lag_ms)])
                    .collect(),
            },
            policies: Table {
                header: vec!["policy", "late", "late rows", "median wait", "mean wait"],
                rows: findings.policies.iter().map(|cost| policy_row(cost, findings)).collect(),
            },
            legend: format!(
                "A row is late if it arrives behind the watermark. The others wait for the watermark to reach them, \
                 measured {clock}."
            ),
            bursts: findings
                .bursts
                .iter()
                .take(MOST_LISTED)
                .map(|burst| burst_sentence(burst, rows))
                .collect(),
            keys: findings.keys.as_ref().map(|keys| key_sentences(keys, findings)).unwrap_or_default(),
            advice: advice(findings),
        }
    }
}

/// The few that head the page, each as a label, a value and a note.
pub fn figures(findings: &Findings) -> [[String; 3]; 4] {
    let (adaptive, fixed) = (&findings.adaptive, &findings.best_fixed);
    let rows = HumanCount(findings.rows).to_string();
    [
        ("Rows", rows, format!("over {}", duration(findings.span_ms as f64))),
        (
            "Out of order",
            share(findings.out_of_order, findings.rows_counted()),
            format!("by up to {}", duration(findings.lag_ms.max as f64)),
        ),
        (
            "Late, if adaptive",
            percent(adaptive.late_share),
            format!("{} allowed", percent(findings.late_rate)),
        ),
        (
            "Mean wait, if adaptive",
            duration(adaptive.mean_wait_ms),
            format!("{} with the best fixed delay", duration(fixed.mean_wait_ms)),
        ),
    ]
    .map(|(label, value, note)| [label.into(), value, note])
}

fn notes(findings: &Findings) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(first) = &findings.first_reject {
        notes.push(format!(
            "{} could not be read. The first: {}",
            count(findings.rejected, "more row"),
            printable(first)
        ));
    }
    if findings.arrival_is_empty {
        notes.push("The arrival column is empty, and was not used.".into());
    }
    if findings.arrivals_out_of_order as f64 > NOTABLE_SHARE_OF_ARRIVALS * findings.rows as f64 {
        notes.push(format!(
            "{} arrived before the row above, yet the file's order is taken as the order of arrival. If it is not, \
             first put the file through `plimsoll sort` by its arrival column.",
            count(findings.arrivals_out_of_order, "row"),
        ));
    }
    let is_lopsided = findings.best_fixed.mean_wait_ms > 2.0 * findings.best_fixed.median_wait_ms as f64;
    if is_lopsided && findings.longest_silence_ms >= NOTABLE_SILENCE_MS {
        notes.push(format!(
            "The stream falls silent for up to {}. Rows are counted as waiting through that, which lifts the mean \
             waits; a live job can cut it short with an idle timeout.",
            duration(findings.longest_silence_ms as f64),
        ));
    }
    if findings.far_ahead > 0 {
        notes.push(format!(
            "Left out of the figures: {} stamped {} or more ahead. Only the adaptive policy was shown such rows; \
             with them, the best fixed delay leaves {} late.",
            count(findings.far_ahead, "row"),
            duration(FAR_AHEAD_MS as f64),
            share(findings.best_fixed_late_with_far_ahead, findings.rows_counted()),
        ));
    }
    notes
}

fn delay_row(label: &str, delays: &Distribution) -> Row {
    let figures = [delays.min, delays.p50, delays.p90, delays.p99, delays.p999, delays.max];
    let cells = [label.into()].into_iter().chain(figures.map(|ms| duration(ms as f64)));
    Row { cells: cells.collect(), remark: String::new() }
}

pub fn label(candidate: Candidate) -> String {
    match candidate {
        Candidate::Fixed { delay_ms } => format!("fixed, {}", duration(delay_ms as f64)),
        Candidate::KSlack => "K-slack".into(),
        Candidate::Gaussian => "Gaussian".into(),
        Candidate::Adaptive { late_rate } => format!("adaptive, {}", percent(late_rate)),
    }
}

fn policy_row(cost: &Cost, findings: &Findings) -> Row {
    let remark = match cost.candidate {
        candidate if candidate == findings.suggested.candidate => "suggested".into(),
        candidate if candidate == findings.best_fixed.candidate => {
            format!("best for {}, in hindsight", percent(findings.late_rate))
        }
        _ => String::new(),
    };
    let cells = vec![
        label(cost.candidate),
        percent(cost.late_share),
        HumanCount(cost.late).to_string(),
        duration(cost.median_wait_ms as f64),
        duration(cost.mean_wait_ms),
    ];
    Row { cells, remark }
}

fn burst_sentence(burst: &BurstFinding, all_rows: u64) -> String {
    let culprit = match burst.keys.first() {
        Some(top) if top.rows == burst.rows => format!(" All are from {}.", key_name(&top.key)),
        Some(top) if 2 * top.rows > burst.rows => {
            format!(" {} are from {}.", share(top.rows, burst.rows), key_name(&top.key))
        }
        Some(_) => " No one key has most of them.".into(),
        None => String::new(),
    };
    format!(
        "A burst of {} ({} of all) came up to {} behind the watermark, from row {} at {}.{culprit}",
        count(burst.rows, "row"),
        share(burst.rows, all_rows),
        duration(burst.depth_ms as f64),
        HumanCount(burst.first_row),
        burst.at,
    )
}

fn key_sentences(keys: &KeyFindings, findings: &Findings) -> Vec<String> {
    let taken = |key: &String| {
        format!("Rows are in order within each `{}`, so that was taken as the key.", printable(key))
    };
    let mut sentences = Vec::from_iter(findings.likely_key.iter().map(taken));
    for clock in keys.wrong_clocks.iter().take(MOST_LISTED) {
        let (key, offset) = (key_name(&clock.key), duration(clock.ahead_ms.abs() as f64));
        sentences.push(match clock.ahead_ms > 0 {
            true => format!("The clock of {key} is {offset} ahead of the others."),
            false => format!(
                "The clock of {key} is {offset} behind the others, or its rows always take that much longer."
            ),
        });
    }
    match keys.wrong_clocks.len() {
        0 if keys.compared < 2 => {
            sentences.push("Too few keys have enough rows for clocks to be compared.".into())
        }
        0 => sentences.push(format!(
            "No clock is steadily off, among the {} compared.",
            count(keys.compared as u64, "key")
        )),
        1..=MOST_LISTED => {}
        all => sentences.push(format!("In all, {all} clocks are off; --json lists them.")),
    }
    let list = |shares: &[KeyShare], total: u64| {
        let listed = &shares[..shares.len().min(MOST_LISTED)];
        let rest = total - listed.iter().map(|share| share.rows).sum::<u64>();
        let parts = listed.iter().map(|share| {
            format!(
                "{} ({} of its {})",
                key_name(&share.key),
                HumanCount(share.rows),
                HumanCount(share.of_rows)
            )
        });
        parts
            .chain((rest > 0).then(|| format!("others ({})", HumanCount(rest))))
            .collect::<Vec<_>>()
            .join(", ")
    };
    if findings.adaptive.late > 0 {
        sentences.push(format!("The late rows are from {}.", list(&keys.most_late, findings.adaptive.late)));
    }
    if findings.far_ahead > 0 {
        sentences
            .push(format!("The rows far ahead are from {}.", list(&keys.most_far_ahead, findings.far_ahead)));
    }
    sentences.extend(findings.by_key.as_ref().map(|by_key| {
        format!(
            "Named in 'scan.watermark.key', the key makes the adaptive watermark leave {} behind, with a mean wait of {} \
             instead of {}. What is grouped by the key then runs on each key's own time, which {} of the rows trail.",
            percent(by_key.table.late_share),
            duration(by_key.table.mean_wait_ms),
            duration(findings.adaptive.mean_wait_ms),
            share(by_key.trailing_own_key, findings.rows),
        )
    }));
    sentences
}

fn advice(findings: &Findings) -> [(String, String); 2] {
    let (Findings { adaptive, advice, .. }, rate) = (findings, percent(findings.late_rate));
    let fixed =
        format!("For a system with only fixed delays, this one would have kept to {rate} on this recording:");
    let budget = findings.late_rate * findings.rows_counted() as f64;
    let in_bursts: u64 = findings.bursts.iter().map(|burst| burst.rows).sum();
    let excess = match adaptive.late as f64 {
        late if late <= budget => String::new(),
        _ if adaptive.late_share > HOPELESS_SHARE => " So the rows are not in the order in which they arrived: they may \
             be newest first, or sorted by another column. Run a job on them with --exact, which leaves none late."
            .into(),
        late if in_bursts as f64 >= (late - budget) / 2.0 => format!(
            " That is over {rate}, because a burst gives no warning. To be ready for the next, set \
             'scan.watermark.min-wait' = '{}'.",
            option_value(advice.fixed_delay_ms),
        ),
        _ => format!(
            " That is over {rate}: the rate holds in the long run, and this recording allows for only {}.",
            count(budget as u64, "late row")
        ),
    };
    let by_key = findings.likely_key.as_ref().map(|key| {
        let key = printable(&key.replace('\'', "''"));
        format!(" Give its table the option 'scan.watermark.key' = '{key}', so that no key's results wait for another.")
    });
    let excess = excess + &by_key.unwrap_or_default();
    let of_adaptive = format!(
        "The adaptive watermark needs no hindsight. Here it leaves {} late, with a mean wait of {}.{excess}",
        percent(adaptive.late_share),
        duration(adaptive.mean_wait_ms),
    );
    let suggested = &findings.suggested;
    if suggested.candidate == adaptive.candidate {
        return [(fixed, printable(&advice.fixed_watermark)), (of_adaptive, printable(&advice.watermark))];
    }
    let guard = match suggested.candidate {
        Candidate::Fixed { delay_ms } if findings.far_ahead > 0 => format!(
            " Rows far ahead would ruin it, though: against them, keep the line above and set both \
             'scan.watermark.min-wait' and 'scan.watermark.max-wait' to '{}'.",
            option_value(delay_ms)
        ),
        Candidate::Fixed { .. } => " It was chosen with hindsight, and will not adapt.".into(),
        _ => String::new(),
    };
    let of_other = format!(
        "On this recording another policy does better, with {} late and a mean wait of {}.{guard}",
        percent(suggested.late_share),
        duration(suggested.mean_wait_ms),
    );
    [(of_adaptive, printable(&advice.adaptive_watermark)), (of_other, printable(&advice.watermark))]
}

fn option_value(ms: i64) -> String {
    let units = [(3_600_000, "h"), (60_000, "min"), (1000, "s")];
    let (unit_ms, unit) = units.into_iter().find(|(unit_ms, _)| ms % unit_ms == 0).unwrap_or((1, "ms"));
    format!("{} {unit}", ms / unit_ms)
}

fn key_name(key: &str) -> String {
    if key.is_empty() { "the empty key".into() } else { printable(key) }
}

fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(number), if number == 1 { "" } else { "s" })
}

fn share(part: u64, whole: u64) -> String {
    percent(part as f64 / whole.max(1) as f64)
}

pub fn percent(share: f64) -> String {
    format!("{}%", three_digits(100.0 * share))
}

pub fn duration(ms: f64) -> String {
    let (unit_ms, unit) = match ms.abs() {
        ..999.5 => return format!("{} ms", ms.round() as i64),
        ..60_000.0 => (1e3, "s"),
        ..3_600_000.0 => (6e4, "min"),
        ..172_800_000.0 => (3.6e6, "h"),
        _ => (8.64e7, "days"),
    };
    format!("{} {unit}", three_digits(ms / unit_ms))
}

fn three_digits(number: f64) -> String {
    let decimals = (2.0 - number.abs().log10().floor()).clamp(0.0, 12.0) as usize;
    let text = format!("{number:.decimals$}");
    if decimals > 0 { text.trim_end_matches('0').trim_end_matches('.').into() } else { text }
}
