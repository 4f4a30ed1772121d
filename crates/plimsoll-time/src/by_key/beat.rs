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
        self.last_ms.map_or(0, |last_ms| (last_ms - event_ms).max(0))
    }

    /// No row of the key is expected before this.
    pub fn due_ms(&self) -> Option<i64> {
        let margin_ms = MARGIN * self.jitter_ms + YOUTH * self.step_ms / f32::from(self.steps.max(1)) + 1.0;
        let ahead_ms = if self.is_steady() { (self.step_ms - margin_ms).max(0.0) } else { 0.0 };
        Some(self.last_ms? + ahead_ms as i64)
    }

    pub fn take(&mut self, event_ms: i64) {
        let before_ms = self.last_ms.unwrap_or(event_ms);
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
