//! The goals for speed, and the table that sets what was measured beside them.

use std::thread::available_parallelism;
use std::{env, fs};

use self::Figure::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Figure {
    WindowOverDuckDb,
    WindowOverFlink,
    SortOverDuckDb,
    SortOverGnuSort,
    SortOverFlink,
    NexmarkOverFlink,
    KafkaOverFlink,
    AdaptivePercent,
    TwoThreadsOverOne,
    TenRowsMs,
    TenRowsMb,
    TimeGrowth,
    MemoryGrowth,
}

/// A figure comes once for each shape or work that it was taken on.
pub type Findings = Vec<(Figure, f64)>;

#[derive(Clone, Copy)]
enum Reach {
    AtLeast(f64),
    Under(f64),
}

impl Figure {
    /// Its reach, and the words after its number.
    fn goal(self) -> (Reach, &'static str) {
        use Reach::{AtLeast, Under};
        match self {
            WindowOverDuckDb => (AtLeast(2.0), "x DuckDB"),
            WindowOverFlink => (AtLeast(15.0), "x Flink"),
            SortOverDuckDb => (AtLeast(4.0), "x DuckDB"),
            SortOverGnuSort => (AtLeast(8.0), "x GNU sort"),
            SortOverFlink => (AtLeast(25.0), "x Flink"),
            NexmarkOverFlink => (AtLeast(8.0), "x Flink in the geometric mean"),
            KafkaOverFlink => (AtLeast(3.0), "x Flink's rows per CPU-second"),
            AdaptivePercent => (Under(3.0), "% more time"),
            TwoThreadsOverOne => (AtLeast(1.8), "x"),
            TenRowsMs => (Under(30.0), " ms"),
            TenRowsMb => (Under(30.0), " MB"),
            // A job in linear time would miss a bound of ten in every other run.
            TimeGrowth => (Under(11.0), "x the time"),
            MemoryGrowth => (Under(3.0), "x the memory"),
        }
    }
}

const WORKS: [(&str, &[Figure]); 8] = [
    ("keyed tumbling window, file to file", &[WindowOverDuckDb, WindowOverFlink]),
    ("time-order sort, file to file", &[SortOverDuckDb, SortOverGnuSort, SortOverFlink]),
    ("the Nexmark queries that run", &[NexmarkOverFlink]),
    ("Kafka to Kafka, exactly once", &[KafkaOverFlink]),
    ("adaptive against a fixed watermark", &[AdaptivePercent]),
    ("two threads against one", &[TwoThreadsOverOne]),
    ("a ten-row job, start to end", &[TenRowsMs, TenRowsMb]),
    ("ten times the rows", &[TimeGrowth, MemoryGrowth]),
];

const NOT_MEASURED: &str = "not measured";

/// The reach, the range that was measured, and whether the worst of it meets the reach.
fn cells(figures: &[Figure], findings: &Findings) -> [String; 3] {
    let (mut reaches, mut ranges, mut is_met) = (Vec::new(), Vec::new(), true);
    for &figure in figures {
        let (reach, unit) = figure.goal();
        let values = || findings.iter().filter(|found| found.0 == figure).map(|found| found.1);
        reaches.push(match reach {
            Reach::AtLeast(bound) => format!("{bound}{unit}"),
            Reach::Under(bound) => format!("under {bound}{unit}"),
        });
        is_met &= values().all(|value| match reach {
            Reach::AtLeast(bound) => value >= bound,
            Reach::Under(bound) => value < bound,
        });
        if let Some((least, most)) = values().reduce(f64::min).zip(values().reduce(f64::max)) {
            let [least, most] =
                [least, most].map(|value| format!("{value:.*}", if value < 3.0 { 2 } else { 1 }));
            ranges.push(if least == most { least + unit } else { format!("{least} to {most}{unit}") });
        }
    }
    let verdict = match ranges.len() {
        0 => NOT_MEASURED,
        _ if !is_met => "no",
        count if count < figures.len() => "as far as measured",
        _ => "yes",
    };
    [reaches.join(", "), ranges.join(", "), verdict.into()]
}

pub fn print_all(findings: &Findings) {
    print(findings, |_| true);
}

pub fn print_measured(findings: &Findings) {
    if !findings.is_empty() {
        print(findings, |verdict| verdict != NOT_MEASURED);
    }
}

fn print(findings: &Findings, is_shown: impl Fn(&str) -> bool) {
    let arguments: Vec<_> = env::args().skip(1).collect();
    println!("\n`cargo xtask {}`, on {}.", arguments.join(" "), hardware());
    println!("\n| work, on {} | reach | measured | met |\n|---|---|---|---|", cores());
    for (work, figures) in WORKS {
        let [reach, measured, verdict] = cells(figures, findings);
        if is_shown(&verdict) {
            println!("| {work} | {reach} | {measured} | {verdict} |");
        }
    }
}

fn cores() -> String {
    match available_parallelism().map_or(1, usize::from) {
        1 => "1 core".into(),
        count => format!("{count} cores"),
    }
}

fn hardware() -> String {
    let field = |file: &str, name: &str| {
        let text = fs::read_to_string(file).ok()?;
        Some(text.lines().find_map(|line| line.strip_prefix(name)?.split_once(':'))?.1.trim().to_owned())
    };
    let kib =
        field("/proc/meminfo", "MemTotal").and_then(|text| text.strip_suffix(" kB")?.parse::<f64>().ok());
    format!(
        "{} of {} with {} of memory",
        cores(),
        field("/proc/cpuinfo", "model name").unwrap_or_else(|| "an unknown processor".into()),
        kib.map_or("an unknown amount".into(), |kib| format!("{:.0} GB", kib * 1024.0 / 1e9)),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_is_met_only_if_its_worst_shape_is_and_nothing_is_missing() {
        let row = |findings: &[(Figure, f64)]| cells(WORKS[0].1, &findings.to_vec());
        let (duckdb, flink) = ((WindowOverDuckDb, 2.0), (WindowOverFlink, 20.0));
        assert_eq!(row(&[duckdb, flink])[2], "yes");
        assert_eq!(row(&[duckdb])[2], "as far as measured");
        assert_eq!(row(&[(SortOverFlink, 30.0)])[2], NOT_MEASURED);
        assert_eq!(
            row(&[duckdb, flink, (WindowOverFlink, 14.0)]),
            ["2x DuckDB, 15x Flink", "2.00x DuckDB, 14.0 to 20.0x Flink", "no"]
        );
    }

    #[test]
    fn a_cost_must_stay_under_its_bound() {
        let verdict = |percent| cells(&[AdaptivePercent], &vec![(AdaptivePercent, percent)])[2].clone();
        assert_eq!([-1.0, 2.9, 3.0].map(verdict), ["yes", "yes", "no"]);
    }
}
