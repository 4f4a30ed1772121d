//! The thread that samples a job, asks the controller, and changes the layout.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant, SystemTime};

use plimsoll_tuning::{Controller, Decision, Layout, RegionLayout, Sample};

use super::pool::Pool;
use crate::control::Control;
use crate::keys::hash;
use crate::status::{Reconfiguration, Status};
use crate::tuning::{Shape, Tallies, Tuning};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);
/// After a change, flows take a moment to find their new size.
const SETTLING_TIME: Duration = Duration::from_millis(50);
/// The first samples are short, since many jobs on files are over within a second.
const FIRST_INTERVALS: [Duration; 2] = [Duration::from_millis(40); 2];
const CHANGE_POLL: Duration = Duration::from_millis(1);
const RECONFIGURATIONS_KEPT: usize = 1000;

pub(crate) struct Tuner<'a> {
    pool: &'a Pool,
    control: &'a Control,
    shape: &'a Shape,
    layout: Layout,
    /// It is closed when the job is over.
    running: Receiver<()>,
    started: Instant,
    totals: Tallies,
}

impl<'a> Tuner<'a> {
    pub fn new(
        pool: &'a Pool,
        control: &'a Control,
        shape: &'a Shape,
        layout: Layout,
        running: Receiver<()>,
    ) -> Self {
        let totals = Tallies::new(shape.vertices.len(), shape.members.len());
        Self { pool, control, shape, layout, running, started: Instant::now(), totals }
    }

    pub fn run(mut self, tuning: &Tuning) {
        self.control.update(|status| {
            (status.tuning.started_at, status.tuning.first_reason) =
                (Some(SystemTime::now()), tuning.first_reason());
            status.tuning.regions.clone_from(&self.shape.regions);
        });
        match *tuning {
            Tuning::Auto | Tuning::FromSingle => self.steer(),
            Tuning::Cycle(ref layouts) => layouts.iter().cycle().skip(1).try_for_each(|layout| {
                self.wait(SETTLING_TIME)?;
                self.change(layout.clone(), "This layout was asked for.".into(), 0.0)?;
                tracing::info!("The layout is now {layout}.");
                Some(())
            }),
            Tuning::Random(seed) => self.shake(seed),
            Tuning::Single | Tuning::Pinned(_) => {
                std::iter::repeat_with(|| self.sample(SAMPLE_INTERVAL).map(drop)).collect()
            }
        };
        self.collect();
    }

    /// Nothing, if the job ended first.
    fn wait(&self, time: Duration) -> Option<()> {
        (self.running.recv_timeout(time) == Err(RecvTimeoutError::Timeout)).then_some(())
    }

    fn collect(&mut self) -> Tallies {
        let tallies = self.pool.change(|scheduler| scheduler.tallies.take());
        self.totals.add(&tallies);
        let profile = self.totals.profile(self.shape, &self.layout, &self.shape.guess);
        let members = self.shape.members.iter().flatten().map(|&index| &self.totals.operators[index]);
        self.control.update(|Status { tuning, .. }| {
            let operators = tuning.regions.iter_mut().flat_map(|region| &mut region.operators);
            for (operator, total) in operators.zip(self.totals.intake.iter().chain(members)) {
                (operator.rows_in, operator.busy_seconds) = (total.rows_in, total.spent.busy.as_secs_f64());
            }
            tuning.measured_at_seconds = self.started.elapsed().as_secs_f64();
            if let Some(profile) = profile {
                tuning.profile = profile;
            }
        });
        tallies
    }

    /// What the job does over the next `time`, and its rate.
    fn sample(&mut self, time: Duration) -> Option<(Tallies, f64)> {
        let started = Instant::now();
        self.wait(time)?;
        let tallies = self.collect();
        let rows_per_s = tallies.positions as f64 / started.elapsed().as_secs_f64();
        Some((tallies, rows_per_s))
    }

    fn steer(&mut self) -> Option<()> {
        let mut controller = Controller::new(self.shape.guess.clone(), self.layout.clone(), self.shape.cores);
        let mut first_intervals = FIRST_INTERVALS.into_iter();
        self.sample(SETTLING_TIME / 2)?;
        loop {
            let (tallies, rows_per_s) = self.sample(first_intervals.next().unwrap_or(SAMPLE_INTERVAL))?;
            let profile = tallies.profile(self.shape, &self.layout, controller.profile());
            match controller.observe(Sample { rows_per_s, profile, had_backlog: !tallies.ran_dry }) {
                Some(Decision::Change { layout, predicted_rows_per_s, reason }) => {
                    tracing::info!("{reason}");
                    self.change(layout, reason, predicted_rows_per_s)?;
                    self.sample(SETTLING_TIME)?;
                }
                Some(Decision::Note(note)) => {
                    tracing::info!("{note}");
                    self.control.update(|status| status.tuning.notes.push(note));
                }
                None => {}
            }
        }
    }

    fn shake(&mut self, mut seed: u64) -> Option<()> {
        let mut below = |bound: usize| {
            seed = hash(&seed.to_le_bytes());
            seed as usize % bound
        };
        loop {
            let regions = self.shape.guess.regions.iter().map(|region| {
                let mut layout =
                    RegionLayout { replicas: 1 + below(region.max_replicas.min(6)), pipelines: vec![1] };
                for _ in 1..region.operators.len() {
                    let last = layout.pipelines.len() - 1;
                    if below(2) == 0 { layout.pipelines.push(1) } else { layout.pipelines[last] += 1 }
                }
                layout
            });
            let layout = Layout(regions.collect());
            self.change(layout, "A random layout was asked for.".into(), 0.0)?;
            self.wait(CHANGE_POLL * below(3) as u32)?;
        }
    }

    fn change(&mut self, layout: Layout, reason: String, predicted_rows_per_s: f64) -> Option<()> {
        let at_seconds = self.started.elapsed().as_secs_f64();
        self.pool.change(|scheduler| scheduler.change_layout(&layout));
        let pause = loop {
            match self.pool.change(|scheduler| scheduler.pause_of_change()) {
                Some(pause) => break pause,
                None => self.wait(CHANGE_POLL)?,
            }
        };
        self.layout.clone_from(&layout);
        self.control.update(|status| {
            let (tuning, pause_ms) = (&mut status.tuning, pause.as_secs_f64() * 1e3);
            tuning.layout.clone_from(&layout);
            tuning
                .reconfigurations
                .drain(..tuning.reconfigurations.len().saturating_sub(RECONFIGURATIONS_KEPT - 1));
            tuning.reconfigurations.push(Reconfiguration {
                at_seconds,
                layout,
                reason,
                predicted_rows_per_s,
                pause_ms,
            });
        });
        Some(())
    }
}
