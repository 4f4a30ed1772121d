//! The highest that a load has been since any moment, less the ripples that are shorter than a window.

use std::collections::VecDeque;

#[derive(Default)]
pub(super) struct Peaks {
    /// Seconds and values.
    latest: VecDeque<(f64, f64)>,
    /// Medians of `latest`, which pass over no level between the two sides of a step. The values fall.
    marks: VecDeque<(f64, f64)>,
}

impl Peaks {
    pub fn add(&mut self, now_s: f64, value: f64, window_s: f64, memory_s: f64) {
        while self.latest.pop_front_if(|old| old.0 <= now_s - window_s).is_some() {}
        self.latest.push_back((now_s, value));
        let mut latest = Vec::from(self.latest.clone());
        let middle = latest.len() / 2;
        let (_, &mut (_, median), _) = latest.select_nth_unstable_by(middle, |a, b| a.1.total_cmp(&b.1));
        while self.marks.pop_back_if(|mark| mark.1 <= median).is_some() {}
        while self.marks.pop_front_if(|mark| mark.0 < now_s - memory_s).is_some() {}
        self.marks.push_back((now_s, median));
    }

    pub fn since(&self, from_s: f64) -> f64 {
        self.marks.iter().find(|mark| mark.0 >= from_s).map_or(0.0, |mark| mark.1)
    }
}
