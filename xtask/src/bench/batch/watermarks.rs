//! What the adaptive watermark costs against a fixed delay, where a row costs least otherwise.

use std::fs;
use std::path::Path;

use anyhow::Result;

use super::programs::Variant;
use super::{Heat, Work, fresh_scratch};
use crate::bench::Options;
use crate::bench::contestant::{Stdout, take_turns};
use crate::bench::figures::{median, median_bounds, median_seconds, print_table, ratios};
use crate::bench::scoreboard::{Figure, Findings};
use crate::bench::trace::Trace;

/// The difference sought is smaller than that between two runs of one job.
const ROUNDS_PER_RUN: u32 = 40;
/// The arrival column has no goal, so it is in only the first rounds, and is compared within those.
const ARRIVAL_ROUNDS_PER_RUN: u32 = 7;
/// The first two decode the same columns.
const VARIANTS: [(&str, Variant); 3] = [
    ("fixed", Variant::FixedDelay),
    ("adaptive", Variant::Usual),
    ("adaptive with an arrival column", Variant::WithArrival),
];

pub fn measure(options: &Options, binary: &Path, cache: &Path) -> Result<Findings> {
    let (trace, scratch) = (Trace::new(options.rows.div_ceil(4)), fresh_scratch(cache)?);
    let (rounds, arrival_rounds) = (options.runs * ROUNDS_PER_RUN, options.runs * ARRIVAL_ROUNDS_PER_RUN);
    let (mut table, mut findings) = (Vec::new(), Findings::new());
    for work in [Work::Window, Work::Sort] {
        let heat = Heat::new(work, trace, cache, binary, &scratch)?;
        // Writing the answer would only add noise, so it is checked in a turn of its own.
        let [fixed, adaptive, arrival] =
            VARIANTS.map(|(_, variant)| heat.plimsoll(variant, Stdout::Discarded));
        let (mut fixed, mut adaptive, mut arrival) = (fixed?, adaptive?, arrival?);
        for round in 0..rounds {
            let mut order = vec![&mut adaptive, &mut fixed];
            if round < arrival_rounds {
                order.push(&mut arrival);
            }
            if round % 2 == 1 {
                order.reverse();
            }
            take_turns(&mut order, 1)?;
        }
        let expected = heat.expected()?;
        for ((name, variant), timed) in VARIANTS.into_iter().zip([&fixed, &adaptive, &arrival]) {
            let mut checked = heat.plimsoll(variant, Stdout::Answer)?;
            checked.take_turn()?;
            let late = heat.check_ours(&checked, &expected)?;
            let percents = ratios(&timed.samples, &fixed.samples).map(|ratio| 100.0 * (ratio - 1.0));
            let (percent, [low, high]) =
                (median(percents.clone().collect()), median_bounds(percents.collect()));
            let [more, bounds] = match variant {
                Variant::FixedDelay => Default::default(),
                _ => [format!("{percent:+.1}%"), format!("{low:+.1}% to {high:+.1}%")],
            };
            table.push([
                format!("{work}, {name}"),
                format!("{:.3}", median_seconds(&timed.samples)),
                more,
                bounds,
                format!("{:.3}%", 100.0 * late as f64 / trace.rows as f64),
            ]);
            findings.extend((variant == Variant::Usual).then_some((Figure::AdaptivePercent, percent)));
        }
    }
    println!("\nWatermarks, on {} narrow rows. The answers agree.", trace.rows);
    println!("Medians of {rounds} rounds, or with an arrival column of the first {arrival_rounds}.");
    print_table(["work", "seconds", "more time", "with 95% confidence", "late"], &table);
    fs::remove_dir_all(&scratch)?;
    Ok(findings)
}
