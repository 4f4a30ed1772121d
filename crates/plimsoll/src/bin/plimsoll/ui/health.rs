//! The basic rule of `/healthz`: something that should move has stood still while input flowed. It reads no clock.

use std::time::Duration;

/// Watches one mark of progress, such as a watermark or a count of checkpoints.
#[derive(Default)]
pub struct Stall {
    mark: Option<i64>,
    /// The time in which input has flowed since the mark last moved.
    flowed: Duration,
    /// The time since input last flowed.
    quiet: Duration,
}

impl Stall {
    /// Takes in the `elapsed` time since the last call. Tells for how long the mark has stalled, once that is
    /// over `limit`. A stall ends when the mark moves, or when no input has flowed for as long as the limit.
    pub fn observe(
        &mut self,
        mark: Option<i64>,
        input_flows: bool,
        elapsed: Duration,
        limit: Duration,
    ) -> Option<Duration> {
        if mark != self.mark {
            *self = Self { mark, ..Self::default() };
        } else if input_flows {
            (self.flowed, self.quiet) = (self.flowed + elapsed, Duration::ZERO);
        } else {
            self.quiet += elapsed;
        }
        (self.flowed > limit && self.quiet <= limit).then_some(self.flowed)
    }
}

/// As "no checkpoint has completed in 2 min of input".
pub fn wording(what: &str, stalled: Duration) -> String {
    format!("{what} in {} of input", crate::summary::span_of_time(stalled.as_millis() as i64))
}

pub const NO_CHECKPOINT: &str = "no checkpoint has completed";

#[cfg(test)]
mod tests {
    use super::*;

    /// Each character is a second: the mark `m`oves, input `f`lows without it, or all is quiet. The limit is 3 s.
    fn verdicts(seconds: &str) -> String {
        let (mut stall, mut mark) = (Stall::default(), None);
        let verdict = |second: char| {
            mark = if second == 'm' { Some(mark.unwrap_or(0) + 1) } else { mark };
            let stalled = stall.observe(mark, second != '.', Duration::from_secs(1), Duration::from_secs(3));
            if stalled.is_some() { 'X' } else { '-' }
        };
        seconds.chars().map(verdict).collect()
    }

    #[test]
    fn a_mark_that_stands_still_under_input_is_a_stall_until_it_moves() {
        assert_eq!(verdicts("mfffffmfff"), "----XX----");
    }

    #[test]
    fn a_mark_that_never_came_is_a_stall_too() {
        assert_eq!(verdicts("ffffm"), "---X-");
    }

    #[test]
    fn silence_is_no_stall_and_does_not_count_towards_one() {
        assert_eq!(verdicts("m........ff"), "-----------");
    }

    #[test]
    fn a_trickle_adds_up_and_its_gaps_do_not_make_the_verdict_flap() {
        assert_eq!(verdicts("f.f.f.f..f....f"), "------XXXXXXX-X");
    }
}
