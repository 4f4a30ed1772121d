//! Under the adaptive policy, a wrong clock harms only its own rows.

use plimsoll_time::{END_OF_TIME, Observations, PolicySpec};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::stream::{DAY_MS, HOUR_MS, START_MS, Stream, YEAR_MS};

const ROWS: usize = 3000;

/// Dense, in-order and sparse streams, live and as a replay of year-old data.
fn streams() -> Vec<Stream> {
    let rows = ROWS as i64;
    let live = [Stream::steady(rows, 40), Stream::in_order(rows, 40), Stream::in_order(rows, 60_000)];
    let replayed = live.clone().map(|stream| Stream {
        arrivals_ms: (0..rows).map(|row| START_MS + YEAR_MS + row / 100).collect(),
        ..stream
    });
    live.into_iter().chain(replayed).collect()
}

#[test]
fn rows_far_ahead_make_no_other_row_late_and_are_reported() {
    for stream in streams() {
        for wrong in [0..1, 1..2, 2..3, 7..8, 8..9, 31..32, 0..3, 5..10, 1500..1501, 1500..1510, 2999..3000] {
            for shift_ms in [HOUR_MS, DAY_MS, YEAR_MS] {
                for outcome in stream.shifted(wrong.clone(), shift_ms).adapt(0.001) {
                    assert_eq!(outcome.report.far_ahead, wrong.len() as u64, "{wrong:?} {shift_ms}");
                    assert!(wrong.start < 32 || wrong.clone().all(|row| outcome.far_ahead.contains(&row)));
                    assert!(outcome.wait_ms() < 1500, "{wrong:?} {shift_ms} {:?}", outcome.report);
                    outcome.assert_holds(0.001);
                }
            }
        }
    }
}

#[test]
fn a_row_far_ahead_is_never_trusted_so_a_silence_cannot_release_it() {
    for stream in streams() {
        for wrong in [0, 1, 2, 7, 31, 200] {
            for has_clock in [true, false] {
                let stream = stream.shifted([wrong], YEAR_MS);
                let mut policy = PolicySpec::adaptive(0.001).build();
                for row in 0..250 {
                    let arrival_ms = has_clock.then(|| &stream.arrivals_ms[row..=row]);
                    let mut seen = Observations::default();
                    policy.observe(&stream.events_ms[row..=row], arrival_ms, END_OF_TIME, &mut seen);
                    assert!(policy.newest_trusted_ms() < START_MS + DAY_MS);
                }
            }
        }
    }
}

#[test]
fn a_device_that_is_always_ahead_is_never_followed() {
    for share in [0.01, 0.2, 0.4] {
        let mut rng = SmallRng::seed_from_u64(1);
        let wrong = (40..20_000).filter(|_| rng.random_bool(share));
        Stream::steady(20_000, 10)
            .shifted(wrong, DAY_MS)
            .adapt(0.01)
            .iter()
            .for_each(|o| o.assert_holds(0.01));
    }
}

#[test]
fn a_dense_stream_outvotes_a_whole_batch_from_a_wrong_clock() {
    let stream = Stream::steady(10_000, 1).shifted(5000..5300, DAY_MS);
    stream.adapt(0.01).iter().for_each(|outcome| outcome.assert_holds(0.01));
}

#[test]
fn a_run_of_rows_from_a_wrong_clock_is_outlasted() {
    for (wrong_rows, shift_ms) in [(20, DAY_MS), (100, HOUR_MS), (500, DAY_MS), (1000, YEAR_MS)] {
        let stream = Stream::steady(10_000, 100).shifted(5000..5000 + wrong_rows, shift_ms);
        stream.adapt(0.01).iter().for_each(|outcome| outcome.assert_holds(0.01));
    }
}

#[test]
fn a_row_with_both_stamps_far_ahead_is_not_believed() {
    for stream in streams() {
        let mut stream = stream.shifted([1500], YEAR_MS);
        stream.arrivals_ms[1500] += YEAR_MS;
        stream.adapt(0.001).iter().for_each(|outcome| outcome.assert_holds(0.001));
    }
}

#[test]
fn a_jump_of_the_whole_stream_is_followed() {
    for stream in streams() {
        let unclocked = stream.shifted(1500..ROWS, YEAR_MS);
        let mut clocked = unclocked.clone();
        clocked.arrivals_ms[1500..].iter_mut().for_each(|arrival_ms| *arrival_ms += YEAR_MS);
        for outcome in unclocked.adapt(0.001).into_iter().chain(clocked.adapt(0.001)) {
            // So long a jump needs the most votes that any does.
            assert!(outcome.watermarks_ms[1500 + 1024 + 40] > START_MS + YEAR_MS);
            assert_eq!(outcome.report.far_ahead, 0);
            outcome.assert_holds(0.001);
        }
    }
}

#[test]
fn a_jump_among_the_first_rows_is_no_wrong_clock() {
    for first in [1, 5, 20, 30] {
        for outcome in Stream::in_order(200, 10).shifted(first..200, DAY_MS).adapt(0.001) {
            assert_eq!((outcome.report.far_ahead, outcome.report.behind, outcome.wait_ms()), (0, 0, 0));
        }
    }
}

#[test]
fn a_stream_that_turns_sparse_is_followed() {
    let mut stream = Stream::in_order(2000, 10);
    (1000..2000).for_each(|row| stream.events_ms[row] += (row as i64 - 999) * HOUR_MS);
    for outcome in stream.adapt(0.001) {
        assert!((1100..2000).all(|row| outcome.watermarks_ms[row] == stream.events_ms[row - 1]));
    }
}

#[test]
fn rows_far_in_the_past_do_not_stall_the_stream() {
    for stream in streams() {
        for wrong in [vec![0], vec![3], vec![1500], (50..ROWS).step_by(20).collect()] {
            for outcome in stream.shifted(wrong.clone(), -START_MS).adapt(0.001) {
                assert!(outcome.report.behind <= wrong.len() as u64 + 6, "{:?}", outcome.report);
                assert!(outcome.wait_ms() < 2000 && outcome.report.far_ahead == 0, "{:?}", outcome.report);
            }
        }
    }
}

#[test]
fn a_faulty_arrival_clock_does_no_lasting_harm() {
    let faults: [fn(usize, i64, &mut SmallRng) -> i64; 6] = [
        |row, arrival_ms, _| arrival_ms - if row >= 1000 { 5000 } else { 0 },
        |row, arrival_ms, _| arrival_ms + if row >= 1000 { YEAR_MS } else { 0 },
        |row, arrival_ms, _| if row == 1000 { i64::MAX } else { arrival_ms },
        |row, arrival_ms, _| if row >= 1000 { i64::MIN } else { arrival_ms },
        |row, arrival_ms, _| if row >= 1000 { START_MS + 2 * YEAR_MS } else { arrival_ms },
        |_, _, rng| rng.random(),
    ];
    for (index, fault) in faults.iter().enumerate() {
        for mut stream in streams() {
            let mut rng = SmallRng::seed_from_u64(1);
            (0..ROWS).for_each(|row| stream.arrivals_ms[row] = fault(row, stream.arrivals_ms[row], &mut rng));
            let outcome = stream.run(&PolicySpec::adaptive(0.01), true);
            outcome.assert_holds(0.01);
            assert!(outcome.watermarks_ms[ROWS - 1] > stream.events_ms[ROWS - 150], "fault {index}");
        }
    }
}
