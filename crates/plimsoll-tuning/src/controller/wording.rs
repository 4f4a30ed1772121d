//! Each decision as a sentence with its numbers.

use std::cmp::Ordering;

use crate::layout::{Layout, RegionLayout};
use crate::model::{OperatorCost, Profile, Role};

pub fn format_rate(rows_per_s: f64) -> String {
    // Each form starts where the one below would round up to it.
    match rows_per_s {
        999_500.0.. => format!("{:.2} million rows/s", rows_per_s / 1e6),
        9_999.5.. => format!("{:.0},000 rows/s", rows_per_s / 1e3),
        _ => format!("{rows_per_s:.0} rows/s"),
    }
}

fn change_of_count(from: usize, to: usize, plural: &str) -> String {
    match to {
        1 => format!("from {from} {plural} to 1"),
        _ => format!("from {from} to {to} {plural}"),
    }
}

fn change_of_cuts(from: &RegionLayout, to: &RegionLayout) -> String {
    if from.pipelines.len() != to.pipelines.len() {
        return change_of_count(from.pipelines.len(), to.pipelines.len(), "pipelines");
    }
    let [from, to] =
        [from, to].map(|region| region.pipelines.iter().map(usize::to_string).collect::<Vec<_>>().join("+"));
    format!("from {from} to {to} operators in its pipelines")
}

/// The index of each region that differs, and how it does.
fn each_change(profile: &Profile, from: &Layout, to: &Layout) -> impl Iterator<Item = (usize, String)> {
    let regions = from.0.iter().zip(&to.0).enumerate().filter(|(_, (from, to))| from != to);
    regions.map(|(index, (from, to))| {
        let replicas =
            (from.replicas != to.replicas).then(|| change_of_count(from.replicas, to.replicas, "replicas"));
        let cuts = (from.pipelines != to.pipelines).then(|| change_of_cuts(from, to));
        let name = profile.name_of(index, 0..profile.regions[index].operators.len());
        let change = replicas.into_iter().chain(cuts).collect::<Vec<_>>().join(" and ");
        (index, format!("[{name}] goes {change}"))
    })
}

fn changes(profile: &Profile, from: &Layout, to: &Layout) -> String {
    each_change(profile, from, to).map(|(_, change)| change).collect::<Vec<_>>().join(", ")
}

/// What a region's change does for a faster layout, which may give it more, less, or some of each.
fn purpose(profile: &Profile, region: usize, from: &RegionLayout, to: &RegionLayout) -> &'static str {
    let [before, after] = [from, to].map(|layout| profile.regions[region].demand(layout, profile.hand_off_s));
    let counts = [to.replicas.cmp(&from.replicas), to.pipelines.len().cmp(&from.pipelines.len())];
    match (counts.contains(&Ordering::Greater), counts.contains(&Ordering::Less)) {
        (true, false) => "to spread its work",
        (false, true) if after.delay_s < before.delay_s => "since handing rows on costs more than it gains",
        _ if after.delay_s < before.delay_s => "to spread its work better",
        _ if after.cpu_s < before.cpu_s => "to spend less CPU on handing rows on",
        _ => "which is enough for it",
    }
}

/// What holds the job back: the cores, or its slowest pipeline.
fn bottleneck(profile: &Profile, layout: &Layout, rows_per_s: f64, has_backlog: bool, cores: f64) -> String {
    let prediction = profile.predict(layout, cores);
    let (region, pipeline) = prediction.bottleneck;
    let name = profile.name_of(region, layout.0[region].spans().nth(pipeline).unwrap_or_default());
    let busy = 100.0 * (rows_per_s / prediction.rows_per_s).min(1.0);
    match (prediction.cores_wanted > cores, has_backlog) {
        (true, true) => "rows wait for the CPU".into(),
        (true, false) => format!("the job uses {busy:.0}% of the CPU that it may"),
        (false, true) => format!("rows wait for [{name}]"),
        (false, false) => format!("[{name}] is {busy:.0}% busy"),
    }
}

pub(super) fn scale_out(
    profile: &Profile,
    from: &Layout,
    to: &Layout,
    rows_per_s: f64,
    has_backlog: bool,
    cores: f64,
) -> String {
    let gain = profile.predict(to, cores).rows_per_s / profile.predict(from, cores).rows_per_s;
    let changes = each_change(profile, from, to).map(|(index, change)| {
        format!("{change}, {}.", purpose(profile, index, &from.0[index], &to.0[index]))
    });
    format!(
        "At {}, {}. {} The job should then carry {gain:.2} times as much.",
        format_rate(rows_per_s),
        bottleneck(profile, from, rows_per_s, has_backlog, cores),
        changes.collect::<Vec<_>>().join(" ")
    )
}

/// A retreat has no `predicted_gain`.
pub(super) fn undo(
    profile: &Profile,
    from: &Layout,
    to: &Layout,
    [before, after]: [f64; 2],
    predicted_gain: Option<f64>,
) -> String {
    let (before, after, changes) = (format_rate(before), format_rate(after), changes(profile, from, to));
    let outcome = match predicted_gain {
        Some(gain) => format!(
            "The last change took the job from {before} to {after}, well short of the predicted {gain:.2} times as much"
        ),
        None => format!("With fewer replicas the job slowed from {before} to {after}"),
    };
    format!("{outcome}, so the change is undone: {changes}.")
}

pub(super) fn retreat(
    profile: &Profile,
    from: &Layout,
    to: &Layout,
    rows_per_s: f64,
    inflation: f64,
) -> String {
    format!(
        "At {}, replicas get in each other's way: a row takes {inflation:.1} times as long as before, so {}.",
        format_rate(rows_per_s),
        changes(profile, from, to)
    )
}

pub(super) fn scale_in(profile: &Profile, from: &Layout, to: &Layout, rows_per_s: f64, cores: f64) -> String {
    let capacity = format_rate(profile.predict(to, cores).rows_per_s);
    format!(
        "The load is at most {}, so {}. The job can still carry {capacity}.",
        format_rate(rows_per_s),
        changes(profile, from, to)
    )
}

pub(super) fn limit(operator: &OperatorCost, is_skewed: bool, rows_per_s: f64) -> String {
    let (name, rate) = (&operator.name, format_rate(rows_per_s));
    match operator.role {
        _ if is_skewed => {
            let share = 100.0 * operator.hot_share;
            format!(
                "At {rate}, skew limits the job: about {share:.0}% of the rows of {name} have one key, so more replicas would not help."
            )
        }
        Role::Sink => format!("At {rate}, the sink ({name}) limits the job, so it is left as it is."),
        _ => format!("At {rate}, the source ({name}) limits the job, so it is left as it is."),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_that_rounds_up_takes_the_next_form() {
        assert_eq!(format_rate(9_999.4), "9999 rows/s");
        assert_eq!(format_rate(9_999.6), "10,000 rows/s");
        assert_eq!(format_rate(999_499.0), "999,000 rows/s");
        assert_eq!(format_rate(999_500.0), "1.00 million rows/s");
    }

    #[test]
    fn a_cut_that_moves_is_told_from_one_that_is_added() {
        let Layout(regions) = "1x3,1x1+2,1x2+1".parse::<Layout>().unwrap();
        assert_eq!(change_of_cuts(&regions[0], &regions[1]), "from 1 to 2 pipelines");
        assert_eq!(change_of_cuts(&regions[1], &regions[2]), "from 1+2 to 2+1 operators in its pipelines");
    }
}
