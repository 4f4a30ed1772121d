//! What tuning costs: the pause of a change, an idle job's CPU, and the profiler.

use std::path::Path;
use std::time::{Duration, Instant};

use plimsoll::Job;
use plimsoll_engine::{Control, Options, Tuning};
use rustix::time::{ClockId, clock_gettime};

use crate::{TABLES, median, sleep, while_running};

/// The cost sought is smaller than the difference between two runs of one job.
const PAIRS: usize = 101;

fn count_by(key: &str, tables: &str, folder: &Path) -> Job {
    let query = format!(
        "INSERT INTO nowhere SELECT COUNT(*) FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' DAY))
         GROUP BY window_start, window_end, {key}"
    );
    Job::from_sql(tables.to_owned() + &query).folder(folder)
}

fn to_the_end(control: &Control) {
    while !control.is_over() {
        sleep(0.002);
    }
}

/// The window goes through 1, 4 and 2 replicas, again and again.
pub fn pause(folder: &Path) {
    let job = count_by("b", TABLES, folder);
    let (graph, options) = plimsoll::internal::plan(&job).unwrap();
    let explanation = plimsoll_engine::explain(graph, &options, false).unwrap();
    let keyed = explanation.kinds.iter().position(|&kind| kind == "keyed").unwrap();
    let layouts = [1, 4, 2].map(|replicas| {
        let mut layout = explanation.layout.clone();
        layout.0[keyed].replicas = replicas;
        layout
    });
    let (range, status) = while_running(
        &job,
        |options| options.tuning = Tuning::Cycle(layouts.into()),
        |control| {
            // From when every key has been seen, until shortly before the window closes.
            [1_200_000, 9_000_000].map(|rows| {
                while control.status().rows_in < rows {
                    sleep(0.002);
                }
                control.status().tuning.reconfigurations.len()
            })
        },
    );
    let pauses: Vec<f64> =
        status.tuning.reconfigurations[range[0]..range[1]].iter().map(|change| change.pause_ms).collect();
    let longest = pauses.iter().copied().fold(0.0, f64::max);
    println!(
        "\nPause with a million keys, over {} changes: median {:.1} ms, longest {longest:.1} ms.",
        pauses.len(),
        median(pauses.clone())
    );
}

pub fn idle(folder: &Path) {
    std::fs::write(folder.join("quiet.csv"), "1,1,1\n").unwrap();
    let job =
        count_by("a", &TABLES.replace("'rows.csv'", "'quiet.csv', 'source.monitor-interval' = '1s'"), folder);
    let cpu_s = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap().as_secs_f64();
    let (share, _) = while_running(
        &job,
        |_| {},
        |_| {
            sleep(1.0);
            let before = cpu_s();
            sleep(4.0);
            (cpu_s() - before) / 4.0
        },
    );
    println!("\nAn idle job that follows a file uses {:.2}% of a core.", 100.0 * share);
}

pub fn profiler(folder: &Path) {
    let job = count_by("a", TABLES, folder).threads(1).layout("single");
    let seconds = |is_profiled: bool| {
        let started = Instant::now();
        while_running(&job, |options: &mut Options| options.is_profiled = is_profiled, to_the_end);
        started.elapsed().as_secs_f64()
    };
    let ratios = (0..PAIRS).map(|round| {
        if round % 2 == 0 { seconds(true) / seconds(false) } else { seconds(false).recip() * seconds(true) }
    });
    println!(
        "\nWith the profiler, a window job takes {:.3} times as long (median of {PAIRS} pairs).",
        median(ratios.collect())
    );
}
