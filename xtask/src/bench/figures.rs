//! Sums up repeated measurements, and lays figures out as Markdown tables.

use anyhow::{Result, ensure};

#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub peak_mb: f64,
}

pub fn less_start_up(seconds: f64, start_up: f64) -> Result<f64> {
    ensure!(seconds > start_up, "the job took no longer than on no input; raise --rows or --events");
    Ok(seconds - start_up)
}

/// A late row is accounted for, so without this a job could pass by doing no work. The jobs ask for 0.1% of
/// their rows to be late; the bound is ten times that, and some more while the watermark learns.
pub fn ensure_few_late(late: u64, rows: u64) -> Result<()> {
    ensure!(late <= rows / 100 + 100, "{late} of the {rows} rows were late");
    Ok(())
}

pub fn median_seconds(samples: &[Sample]) -> f64 {
    median(samples.iter().map(|sample| sample.seconds).collect())
}

/// The median over the rounds of one time divided by the other.
pub fn median_ratio(numerator: &[Sample], denominator: &[Sample]) -> f64 {
    median(ratios(numerator, denominator).collect())
}

pub fn ratios(numerator: &[Sample], denominator: &[Sample]) -> impl Iterator<Item = f64> + Clone {
    numerator.iter().zip(denominator).map(|(a, b)| a.seconds / b.seconds)
}

/// Between these lies the true median with 95% confidence, by the sign test. It needs six values or more.
pub fn median_bounds(mut values: Vec<f64>) -> [f64; 2] {
    values.sort_by(f64::total_cmp);
    let count = values.len() as f64;
    let outside = ((count - 1.96 * count.sqrt() - 1.0) / 2.0) as usize;
    [values[outside], values[values.len() - 1 - outside]]
}

pub fn peak_mb(samples: &[Sample]) -> f64 {
    samples.iter().map(|sample| sample.peak_mb).fold(0.0, f64::max)
}

/// The least value that `share` of them do not exceed. They must be sorted, and not empty.
pub fn quantile(sorted: &[i64], share: f64) -> i64 {
    sorted[((sorted.len() as f64 * share).ceil() as usize).saturating_sub(1)]
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

/// Prints a table whose first column is a label and whose others are figures.
pub fn print_table<const COLUMNS: usize>(header: [&str; COLUMNS], rows: &[[String; COLUMNS]]) {
    println!("\n| {} |\n|---|{}", header.join(" | "), "--:|".repeat(COLUMNS - 1));
    for row in rows {
        println!("| {} |", row.join(" | "));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples<const N: usize>(seconds: [f64; N]) -> [Sample; N] {
        seconds.map(|seconds| Sample { seconds, ..Sample::default() })
    }

    #[test]
    fn an_even_count_has_its_median_between_the_middle_two() {
        assert_eq!(median_seconds(&samples([9.0, 1.0, 4.0, 2.0])), 3.0);
    }

    #[test]
    fn the_bounds_of_a_median_are_those_of_the_binomial_tables() {
        let ranks = |count: u32| median_bounds((1..=count).rev().map(f64::from).collect());
        assert_eq!([7, 21, 100].map(ranks), [[1.0, 7.0], [6.0, 16.0], [40.0, 61.0]]);
    }

    #[test]
    fn a_job_cannot_pass_by_calling_its_rows_late() {
        assert!(ensure_few_late(2_000, 1_000_000).is_ok());
        assert!(ensure_few_late(20_000, 1_000_000).is_err());
    }

    #[test]
    fn a_quantile_is_rounded_up() {
        assert_eq!([0.5, 0.7, 1.0].map(|share| quantile(&[1, 2, 3, 9], share)), [2, 3, 9]);
    }

    #[test]
    fn ratios_are_taken_within_a_round() {
        assert_eq!(median_ratio(&samples([2.0, 3.0, 20.0]), &samples([1.0, 3.0, 10.0])), 2.0);
    }
}
