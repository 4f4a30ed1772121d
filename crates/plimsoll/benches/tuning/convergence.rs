//! The tuner, from one pipeline and one replica, against every fixed layout; and the model against both.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use plimsoll::{Context, Job, Output, Row, StatefulOperator, StatelessOperator, UserError};
use plimsoll_engine::Tuning;
use plimsoll_tuning::{Layout, Prediction, Profile, RegionLayout};

use crate::{TABLES, rate, sleep, while_running};

static SHIFTED: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
enum Cost {
    /// Rounds of arithmetic for each row, before and after the shift.
    Rounds(u32, u32),
    WaitOneMs,
}

impl Cost {
    fn pay(self, mut value: i64) -> i64 {
        match self {
            Self::WaitOneMs => sleep(0.001),
            Self::Rounds(before, after) => {
                for _ in 0..if SHIFTED.load(Ordering::Relaxed) { after } else { before } {
                    value = std::hint::black_box(
                        value.wrapping_mul(6_364_136_223_846_793_005) ^ (value >> 29) ^ 1,
                    );
                }
            }
        }
        value
    }
}

impl StatelessOperator for Cost {
    fn columns(&self) -> &str {
        "a BIGINT"
    }

    fn process(&self, row: Row, output: &mut Output) -> Result<(), UserError> {
        output.emit([self.pay(row.get("a")?.as_int()?).into()]);
        Ok(())
    }
}

impl StatefulOperator for Cost {
    type State = i64;

    fn columns(&self) -> &str {
        "a BIGINT"
    }

    fn process(&self, row: Row, total: &mut Option<i64>, context: &mut Context) -> Result<(), UserError> {
        let value = self.pay(row.get("a")?.as_int()? ^ total.unwrap_or(0));
        context.emit([(*total.insert(value) % 1000).into()]);
        Ok(())
    }
}

struct Case {
    name: &'static str,
    query: &'static str,
    sinks: f64,
    shifts: bool,
}

const CASES: [Case; 5] = [
    Case {
        name: "a chain that only a split helps",
        sinks: 1.0,
        shifts: false,
        query: "INSERT INTO nowhere SELECT a FROM TABLE(serial((SELECT * FROM TABLE(serial(TABLE t)))))",
    },
    Case {
        name: "keyed, bound by CPU",
        sinks: 1.0,
        shifts: false,
        query: "INSERT INTO nowhere SELECT a FROM TABLE(keyed(TABLE t, DESCRIPTOR(a)))",
    },
    Case {
        name: "two unequal branches",
        sinks: 2.0,
        shifts: false,
        query: "INSERT INTO nowhere SELECT a FROM TABLE(keyed(TABLE t, DESCRIPTOR(a))); INSERT INTO elsewhere SELECT a FROM TABLE(light(TABLE t))",
    },
    Case {
        name: "waits 1 ms for each row",
        sinks: 1.0,
        shifts: false,
        query: "INSERT INTO nowhere SELECT a FROM TABLE(waits(TABLE t))",
    },
    Case {
        name: "costs shift from one key to another",
        sinks: 1.0,
        shifts: true,
        query: "INSERT INTO nowhere SELECT a FROM TABLE(rises((SELECT * FROM TABLE(falls(TABLE t, DESCRIPTOR(a)))), DESCRIPTOR(a)))",
    },
];

fn job(case: &Case, folder: &Path) -> Job {
    Job::from_sql(TABLES.to_owned() + case.query)
        .folder(folder)
        .serial("serial", Cost::Rounds(6000, 6000))
        .keyed("keyed", Cost::Rounds(12_000, 12_000))
        .stateless("light", Cost::Rounds(2000, 2000))
        .stateless("waits", Cost::WaitOneMs)
        .keyed("falls", Cost::Rounds(12_000, 1500))
        .keyed("rises", Cost::Rounds(1500, 12_000))
}

/// Every way to cut and replicate the regions that have over 5% of the work, up to one replica more than
/// the cores, or by doubling where a region waits. Pipelines are cut only before a costly operator.
fn layouts(profile: &Profile, cores: usize) -> Vec<Layout> {
    let work = |operator: &plimsoll_tuning::OperatorCost| operator.busy_s * operator.rows_in;
    let total: f64 = profile.regions.iter().flat_map(|region| &region.operators).map(work).sum();
    profile.regions.iter().fold(vec![Layout::default()], |partial, region| {
        let costly: Vec<usize> = (0..region.operators.len())
            .filter(|&index| work(&region.operators[index]) > 0.05 * total)
            .collect();
        let counts: Vec<usize> = match costly.first().map(|&index| &region.operators[index]) {
            None => vec![1],
            Some(operator) if operator.cpu_s < operator.busy_s / 2.0 => {
                (0..=region.max_replicas.ilog2()).map(|power| 1 << power).collect()
            }
            Some(_) => (1..=region.max_replicas.min(cores + 1)).collect(),
        };
        let mut cuts = vec![RegionLayout::single(region.operators.len())];
        for &before in costly.iter().skip(1).rev() {
            cuts.extend(cuts.clone().iter().map(|layout| layout.cut(0, before)));
        }
        let options: Vec<_> = cuts
            .iter()
            .flat_map(|cut| counts.iter().map(|&replicas| RegionLayout { replicas, ..cut.clone() }))
            .collect();
        partial
            .iter()
            .flat_map(|layout| {
                options.iter().map(|option| Layout([&layout.0[..], std::slice::from_ref(option)].concat()))
            })
            .collect()
    })
}

pub fn report(folder: &Path) {
    let cores = std::thread::available_parallelism().unwrap().get();
    println!(
        "| job | layouts tried | best fixed / single | tuned / best fixed | changes | last change, s | later changes | model's error: mean | worst |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|--:|");
    for case in &CASES {
        let job = job(case, folder);
        let fixed = |tuning: Tuning, seconds: f64| {
            let (rows_per_s, status) = while_running(
                &job,
                |options| options.tuning = tuning,
                |control| {
                    sleep(0.2);
                    rate(control, seconds) / case.sinks
                },
            );
            (rows_per_s, status.tuning.profile)
        };
        SHIFTED.store(case.shifts, Ordering::Relaxed);
        let (single, profile) = fixed(Tuning::Single, 1.0);
        // The machine's speed drifts, so each layout is predicted from a profile of the single one just before it.
        let tried = layouts(&profile, cores).into_iter().map(|layout| {
            let Prediction { rows_per_s: predicted, cores_wanted, .. } =
                fixed(Tuning::Single, 0.8).1.predict(&layout, cores as f64);
            let (measured, _) = fixed(Tuning::Pinned(layout.clone()), 0.8);
            eprintln!(
                "{layout}: {measured:.0} rows/s; predicted {predicted:.0}, wanting {cores_wanted:.2} cores"
            );
            (measured, predicted, layout)
        });
        let tried: Vec<_> = tried.collect();
        let error =
            |&(measured, predicted, _): &(f64, f64, Layout)| (predicted / measured - 1.0).abs() * 100.0;
        let (mean_error, worst_error) = (
            tried.iter().map(error).sum::<f64>() / tried.len() as f64,
            tried.iter().map(error).fold(0.0, f64::max),
        );
        let (.., best_layout) = tried.iter().max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();

        SHIFTED.store(false, Ordering::Relaxed);
        let start_s = if case.shifts { 3.0 } else { 0.0 };
        let (tuned, status) = while_running(
            &job,
            |options| options.tuning = Tuning::FromSingle,
            |control| {
                sleep(start_s);
                SHIFTED.store(case.shifts, Ordering::Relaxed);
                sleep(3.0);
                let tuned = rate(control, 2.0) / case.sinks;
                sleep(3.0);
                tuned
            },
        );
        // The best of several noisy runs flatters itself, so it is measured again.
        let (best, _) = fixed(Tuning::Pinned(best_layout.clone()), 2.0);
        status.tuning.reconfigurations.iter().for_each(|change| {
            eprintln!("{:.2} s, {:.1} ms: {}", change.at_seconds, change.pause_ms, change.reason)
        });
        let times = status
            .tuning
            .reconfigurations
            .iter()
            .map(|change| change.at_seconds - start_s)
            .filter(|&at| at >= 0.0);
        let (early, later): (Vec<f64>, Vec<f64>) = times.partition(|&at| at <= 5.0);
        println!(
            "| {} | {} | {:.2} | {:.2} | {} | {:.2} | {} | {mean_error:.0}% | {worst_error:.0}% |",
            case.name,
            tried.len(),
            best / single,
            tuned / best,
            early.len(),
            early.last().unwrap_or(&0.0),
            later.len(),
        );
    }
}
