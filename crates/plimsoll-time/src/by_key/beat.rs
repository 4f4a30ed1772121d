//! One key's rhythm, and when its next row is due.

use serde::{Deserialize, Serialize};

/// A step is on the beat if it is off by no more than this share of it.
const TOLERANCE: f32 = 0.25;
/// The beat is the mean of about this many steps.
const MEAN_STEPS: f32 = 16.0;
/// The margin is this many times the most that a step has lately been short.
const MARGIN: f32 = 1.5;
const JITTER_MEMORY_STEPS: f32 = 256.0;
/// A young beat has yet to show its jitter, so its margin is this share of it, over its steps.
const YOUTH: f32 = 0.5;
/// A step on the beat earns a point in each of two scores, up to this many.
const MAX_POINTS: u8 = 64;
/// With so many points for not being early, a key's next row is foreseen. A step that is too short costs some.
const STEADY_POINTS: u8 = 2;
const EARLY_POINTS: u8 = 8;
const MAX_SKIPS: u8 = 16;
/// With so many for not being missed, the key is waited for. A step that is too long, and so a wait in vain, costs some.
const RELIABLE_POINTS: u8 = 8;
const SKIP_POINTS: u8 = 8;

/// A step of so many beats leaves a gap, which is given up after so many later rows of the key with none in it.
const GAP_STEPS: f32 = 4.0;
const GAP_PATIENCE_ROWS: u8 = 8;

/// Rows that are missing before a key's newest. Some devices send their live rows first, and then their backlog.
#[derive(Serialize, Deserialize)]
struct Gap {
    /// The last row before it, or the last that has come to fill it.
    filled_ms: i64,
    end_ms: i64,
    rows_unfilled: u8,
    is_awaited: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Beat {
    pub last_ms: Option<i64>,
    step_ms: f32,
    jitter_ms: f32,
    /// Those that were on this beat.
    steps: u16,
    steadiness: u8,
    reliability: u8,
    /// Steps since the last that was on the beat.
    skips: u8,
    gap: Option<Gap>,
}

impl Beat {
    pub fn is_steady(&self) -> bool {
        self.steadiness >= STEADY_POINTS
    }

    pub fn is_reliable(&self) -> bool {
        self.is_steady() && self.reliability >= RELIABLE_POINTS
    }

    pub fn step_ms(&self) -> f32 {
        self.step_ms
    }

    /// How far a row trails the key's newest.
    pub fn lag_ms(&self, event_ms: i64) -> i64 {
        self.last_ms.filter(|_| !self.fills_gap(event_ms)).map_or(0, |last_ms| (last_ms - event_ms).max(0))
    }

    pub fn fills_gap(&self, event_ms: i64) -> bool {
        self.gap.as_ref().is_some_and(|gap| gap.filled_ms < event_ms && event_ms < gap.end_ms)
    }

    /// How far the key's rows are taken to be complete.
    pub fn reached_ms(&self) -> Option<i64> {
        self.gap.as_ref().filter(|gap| gap.is_awaited).map(|gap| gap.filled_ms).or(self.last_ms)
    }

    /// No row of the key is expected before this.
    pub fn due_ms(&self) -> Option<i64> {
        let margin_ms = MARGIN * self.jitter_ms + YOUTH * self.step_ms / f32::from(self.steps.max(1)) + 1.0;
        let ahead_ms = if self.is_steady() { (self.step_ms - margin_ms).max(0.0) } else { 0.0 };
        Some(self.reached_ms()? + ahead_ms as i64)
    }

    /// Notes what the row does to the key's gap, and says whether it fills that.
    fn mind_gap(&mut self, before_ms: i64, event_ms: i64, awaits_gaps: bool) -> bool {
        let (fills, is_reliable) = (self.fills_gap(event_ms), self.is_reliable());
        match &mut self.gap {
            Some(gap) if fills => {
                *gap = Gap { filled_ms: event_ms, rows_unfilled: 0, is_awaited: true, ..*gap }
            }
            Some(gap) => gap.rows_unfilled += 1,
            None if is_reliable && (event_ms - before_ms) as f32 >= GAP_STEPS * self.step_ms => {
                self.gap = Some(Gap {
                    filled_ms: before_ms,
                    end_ms: event_ms,
                    rows_unfilled: 0,
                    is_awaited: awaits_gaps,
                });
            }
            None => {}
        }
        let is_closed = |gap: &Gap| (gap.end_ms - gap.filled_ms) as f32 <= (1.0 + TOLERANCE) * self.step_ms;
        self.gap.take_if(|gap| is_closed(gap) || gap.rows_unfilled > GAP_PATIENCE_ROWS);
        fills
    }

    pub fn take(&mut self, event_ms: i64, awaits_gaps: bool) {
        let before_ms = self.last_ms.unwrap_or(event_ms);
        if self.mind_gap(before_ms, event_ms, awaits_gaps) {
            return;
        }
        self.last_ms = Some(before_ms.max(event_ms));
        let step_ms = (event_ms - before_ms) as f32;
        let early_ms = self.step_ms - step_ms;
        if step_ms > 0.0 && early_ms.abs() <= TOLERANCE * self.step_ms {
            [self.steadiness, self.reliability] =
                [self.steadiness, self.reliability].map(|points| (points + 1).min(MAX_POINTS));
            (self.steps, self.skips) = (self.steps.saturating_add(1), 0);
            self.step_ms -= early_ms / f32::from(self.steps).min(MEAN_STEPS);
            self.jitter_ms = early_ms.max(self.jitter_ms - self.jitter_ms / JITTER_MEMORY_STEPS);
            return;
        }
        self.reliability = self.reliability.saturating_sub(SKIP_POINTS);
        // A step that is too long proves no prediction wrong, but a run of them is a new beat.
        self.skips = self.skips.saturating_add(1);
        let cost = if early_ms > 0.0 || self.skips > MAX_SKIPS { EARLY_POINTS } else { 0 };
        self.steadiness = self.steadiness.saturating_sub(cost);
        if !self.is_steady() && step_ms > 0.0 {
            *self = Self { last_ms: self.last_ms, step_ms, steps: 1, ..Self::default() };
        }
    }
}
