//! Where windows lie in time. A window is known by its end.

use std::fmt;

/// Lengths are milliseconds, above zero.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Windows {
    /// Windows of `size` that start every `slide`. They tumble when the two are equal.
    Hop { slide: i64, size: i64, offset: i64 },
    /// Windows that share a start and grow by `step`, until they span `size`, a multiple of it.
    Cumulate { step: i64, size: i64, offset: i64 },
}

fn floor_to(time: i64, period: i64, offset: i64) -> i64 {
    time - (time - offset).rem_euclid(period)
}

impl Windows {
    pub fn tumble(size: i64, offset: i64) -> Self {
        Self::Hop { slide: size, size, offset }
    }

    /// The most windows that one row can be in.
    pub fn per_row(self) -> i64 {
        let (Self::Hop { slide: step, size, .. } | Self::Cumulate { step, size, .. }) = self;
        (size + step - 1) / step
    }

    /// The distance between consecutive ends.
    pub(crate) fn step(self) -> i64 {
        let (Self::Hop { slide: step, .. } | Self::Cumulate { step, .. }) = self;
        step
    }

    /// How many panes the longest window has.
    pub(super) fn panes(self) -> i64 {
        let (Self::Hop { size, .. } | Self::Cumulate { size, .. }) = self;
        let pane = self.pane(0);
        size / (pane.end - pane.start)
    }

    /// The pane that holds `time`: a span that no window's start or end cuts.
    pub(super) fn pane(self, time: i64) -> std::ops::Range<i64> {
        let (Self::Hop { slide: step, size, offset } | Self::Cumulate { step, size, offset }) = self;
        let (mut len, mut rest) = (step, size);
        while rest != 0 {
            (len, rest) = (rest, len % rest);
        }
        let start = floor_to(time, len, offset);
        start..start + len
    }

    /// The first end after `time`.
    pub(crate) fn first_end(self, time: i64) -> i64 {
        let (Self::Hop { slide: step, size, offset } | Self::Cumulate { step, size, offset }) = self;
        floor_to(time, step, offset + size) + step
    }

    /// The end of the last window that starts at or before `time`. It is before [`Windows::first_end`] if
    /// `time` lies between windows.
    pub(crate) fn last_end(self, time: i64) -> i64 {
        match self {
            Self::Hop { slide, size, offset } => floor_to(time, slide, offset) + size,
            Self::Cumulate { size, offset, .. } => floor_to(time, size, offset) + size,
        }
    }

    pub(super) fn start(self, end: i64) -> i64 {
        match self {
            Self::Hop { size, .. } => end - size,
            Self::Cumulate { size, offset, .. } => floor_to(end - 1, size, offset),
        }
    }
}

impl fmt::Display for Windows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Hop { offset, .. } | Self::Cumulate { offset, .. }) = *self;
        match *self {
            Self::Hop { slide, size, .. } if slide == size => write!(f, "TUMBLE {size} ms")?,
            Self::Hop { slide, size, .. } => write!(f, "HOP {size} ms every {slide} ms")?,
            Self::Cumulate { step, size, .. } => write!(f, "CUMULATE {size} ms by {step} ms")?,
        }
        if offset == 0 { Ok(()) } else { write!(f, ", offset by {offset} ms") }
    }
}
