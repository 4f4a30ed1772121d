//! What the engine must do, written row by row with no regard for speed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use plimsoll_engine::operators::Windows;
use plimsoll_time::{END_OF_TIME, Experience, Observations};

use crate::harness::{Event, Input};

#[derive(Debug, Clone)]
pub enum Step {
    Row(Event),
    Rejected(Event),
    Watermark(i64),
}

/// All inputs as one stream, under the lowest of all their watermarks.
pub fn arrival_order(inputs: &[Input]) -> Vec<Step> {
    let partitions = inputs.iter().enumerate().flat_map(|(table, input)| {
        input
            .partitions
            .iter()
            .map(move |events| (VecDeque::from(events.clone()), input.policy.build(), table))
    });
    let mut experiences: Vec<_> = inputs.iter().map(|_| Experience::default()).collect();
    let mut partitions: Vec<_> = partitions.collect();
    let mut steps = Vec::new();
    while let Some(lowest) = (0..partitions.len()).min_by_key(|&index| partitions[index].1.watermark_ms()) {
        let (events, policy, table) = &mut partitions[lowest];
        match events.pop_front() {
            None => drop(partitions.remove(lowest)),
            Some(event @ Event { time: None, .. }) => steps.push(Step::Rejected(event)),
            Some(event @ Event { time: Some(time), .. }) => {
                policy.observe_with(
                    &mut experiences[*table],
                    &[time],
                    None,
                    i64::MAX,
                    &mut Observations::default(),
                );
                steps.push(Step::Row(event));
            }
        }
        steps.push(Step::Watermark(
            partitions.iter().map(|(_, policy, _)| policy.watermark_ms()).min().unwrap_or(END_OF_TIME),
        ));
    }
    steps
}

pub fn text(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

impl Event {
    pub fn line(&self) -> String {
        format!("{},{},{},{}", text(self.time), text(self.key.as_ref()), text(self.value), self.id)
    }
}

pub fn rejected(steps: &[Step]) -> Vec<String> {
    steps
        .iter()
        .filter_map(|step| if let Step::Rejected(event) = step { Some(event.id.to_string()) } else { None })
        .collect()
}

/// Each row, with the watermark in force as it arrives.
pub fn with_watermarks(steps: &[Step]) -> Vec<(Event, i64)> {
    let (mut rows, mut watermark) = (Vec::new(), i64::MIN);
    for step in steps {
        match step {
            Step::Row(event) => rows.push((event.clone(), watermark)),
            Step::Watermark(ms) => watermark = *ms,
            Step::Rejected(_) => {}
        }
    }
    rows
}

/// The sorted stream, and the late rows. `by_value` breaks ties by the value, descending with NULL last.
pub fn sort(steps: &[Step], by_value: bool) -> (Vec<Step>, Vec<String>) {
    let rank = |event: &Event| (event.time, std::cmp::Reverse(event.value.filter(|_| by_value)));
    let (mut held, mut out, mut late, mut last, mut watermark) =
        (Vec::new(), Vec::new(), Vec::new(), None, i64::MIN);
    for step in steps {
        match step {
            Step::Row(event) if last.is_some_and(|last| rank(event) < last) => {
                late.push(event.id.to_string())
            }
            Step::Row(event) => held.push(event.clone()),
            Step::Watermark(ms) => watermark = *ms,
            Step::Rejected(_) => {}
        }
        held.sort_by_key(rank);
        while held.first().is_some_and(|event| event.time.unwrap() + i64::from(by_value) <= watermark) {
            last = Some(rank(&held[0]));
            out.push(Step::Row(held.remove(0)));
        }
        if let Step::Watermark(_) = step {
            out.push(step.clone());
        }
    }
    (out, late)
}

/// The end and start of each window that holds `time`, found by trying all that are near.
pub fn windows_of(windows: Windows, time: i64) -> Vec<(i64, i64)> {
    let candidates: Vec<(i64, i64)> = match windows {
        Windows::Hop { slide, size, offset } => (time - size..=time)
            .filter(|start| (start - offset) % slide == 0)
            .map(|start| (start + size, start))
            .collect(),
        Windows::Cumulate { step, size, offset } => {
            let starts = (time - size..=time).filter(|start| (start - offset) % size == 0);
            starts
                .flat_map(|start| (1..=size / step).map(move |steps| (start + steps * step, start)))
                .collect()
        }
    };
    candidates.into_iter().filter(|&(end, _)| time < end).collect()
}

/// The rows of each window and key, by end and then key; and the rows that missed a window.
#[expect(clippy::type_complexity)]
pub fn groups(
    steps: &[Step],
    windows: Windows,
    keyed: bool,
) -> (BTreeMap<(i64, i64, Option<String>), Vec<Event>>, Vec<String>) {
    let (mut groups, mut late) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for (event, watermark) in with_watermarks(steps) {
        let (closed, open): (Vec<_>, Vec<_>) =
            windows_of(windows, event.time.unwrap()).into_iter().partition(|&(end, _)| end <= watermark);
        late.extend(closed.first().map(|_| event.id.to_string()));
        for (end, start) in open {
            groups.entry((end, start, event.key.clone().filter(|_| keyed))).or_default().push(event.clone());
        }
    }
    (groups, late)
}

/// In the order of `properties::all_aggregates`.
pub fn aggregates(events: &[Event]) -> String {
    let values: Vec<i64> = events.iter().filter_map(|event| event.value).collect();
    let distinct: BTreeSet<i64> = values.iter().copied().collect();
    let keys: Vec<&str> = events.iter().filter_map(|event| event.key.as_deref()).collect();
    let results = [
        events.len().to_string(),
        text(values.iter().copied().reduce(|a, b| a + b)),
        text(values.iter().min()),
        text(values.iter().max()),
        text(values.first()),
        text(values.last()),
        distinct.len().to_string(),
        text(distinct.iter().copied().reduce(|a, b| a + b)),
        text(keys.iter().max()),
        keys.join("+"),
    ];
    results.join(",")
}
