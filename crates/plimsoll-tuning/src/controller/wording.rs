//! Each decision as a sentence with its numbers.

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

fn change_of_cuts(from: &RegionLayout, to: &RegionLayout) -> String {
    if from.pipelines.len() != to.pipelines.len() {
        return format!("from {} to {} pipelines", from.pipelines.len(), to.pipelines.len());
    }
    let [from, to] =
        [from, to].map(|region| region.pipelines.iter().map(usize::to_string).collect::<Vec<_>>().join("+"));
    format!("from {from} to {to} operators in its pipelines")
}

fn changes(profile: &Profile, from: &Layout, to: &Layout) -> String {
    let regions = from.0.iter().zip(&to.0).enumerate().filter(|(_, (from, to))| from != to);
    let changes = regions.map(|(index, (from, to))| {
        let replicas = (from.replicas != to.replicas)
            .then(|| format!("from {} to {} replicas", from.replicas, to.replicas));
        let cuts = (from.pipelines != to.pipelines).then(|| change_of_cuts(from, to));
        let name = profile.name_of(index, 0..profile.regions[index].operators.len());
        format!("[{name}] goes {}", replicas.into_iter().chain(cuts).collect::<Vec<_>>().join(" and "))
    });
    changes.collect::<Vec<_>>().join(", ")
}

pub(super) fn scale_out(
    profile: &Profile,
    from: &Layout,
    to: &Layout,
    rows_per_s: f64,
    cores: f64,
) -> String {
    let (before, after) = (profile.predict(from, cores), profile.predict(to, cores));
    let (region, pipeline) = before.bottleneck;
    let name = profile.name_of(region, from.0[region].spans().nth(pipeline).unwrap_or_default());
    let (busy, gain) = (100.0 * before.busy_shares[region], after.rows_per_s / before.rows_per_s);
    format!(
        "At {}, [{name}] is {busy:.0}% busy, so {}, for a predicted {gain:.2} times the throughput.",
        format_rate(rows_per_s),
        changes(profile, from, to)
    )
}

pub(super) fn undo(
    profile: &Profile,
    from: &Layout,
    to: &Layout,
    [before, after]: [f64; 2],
    predicted_gain: f64,
) -> String {
    let (before, after, changes) = (format_rate(before), format_rate(after), changes(profile, from, to));
    format!(
        "The last change took the job from {before} to {after}, where {predicted_gain:.2} times was predicted, so it is undone: {changes}."
    )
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
        "The load is at most {}, so {}, which can still carry {capacity}.",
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
