//! The controller on the simulated machine.

use plimsoll_tuning::{OperatorCost, Profile, RegionCost, Role};

use crate::support::jobs::{operator, scalable_chain};
use crate::support::joker::Joker;
use crate::support::simulator::Machine;

/// The region of the operator under test.
const WORK: usize = 3;
const SINK: usize = 4;

/// A job shaped like the engine's, around one operator.
fn job(work: OperatorCost) -> Profile {
    let operators = [
        (OperatorCost { role: Role::Source, ..operator("read", 1e-6) }, 1),
        (operator("decode", 5e-6), 64),
        (operator("watermark", 1e-6), 1),
        (work, 64),
        (OperatorCost { role: Role::Sink, ..operator("write", 1e-6) }, 1),
    ];
    let regions = operators.map(|(operator, max_replicas)| RegionCost {
        operators: vec![operator],
        max_replicas,
        replication_s: 0.0,
    });
    Profile { regions: regions.into(), hand_off_s: 1e-7 }
}

/// Ten machines, with noise from 10% to 30%.
fn machines(job: Profile, cores: f64) -> impl Iterator<Item = Machine> {
    (0..10).map(move |seed| Machine::new(job.clone(), cores, [0.1, 0.2, 0.3][seed as usize % 3], seed))
}

fn costly() -> Profile {
    job(operator("work", 1e-3))
}

#[test]
fn reaches_nine_tenths_of_the_best_in_a_few_samples_and_then_stays() {
    for mut machine in machines(costly(), 2.0).chain(machines(costly(), 32.0)) {
        let mut controller = machine.controller();
        let run = machine.run(&mut controller, 100);
        assert!(
            run.reached(0.9).is_some_and(|samples| samples <= 8) && run.last_share() >= 0.9,
            "{:?}",
            run.changes
        );
        assert_eq!(machine.run(&mut controller, 2000).changes, []);
    }
}

#[test]
fn tunes_random_chains_better_and_sooner_than_joker() {
    for cores in [8.0, 256.0] {
        let (mut ours, mut jokers) = (0.0, 0.0);
        for seed in 0..10 {
            let machine = || Machine::new(scalable_chain(seed), cores, 0.1, seed);
            ours += machine().run(&mut machine().controller(), 20).last_share() / 10.0;
            jokers += machine().run(&mut Joker::new(machine().layout), 2000).last_share() / 10.0;
        }
        assert!(ours >= 0.9 && ours > jokers, "{ours} and {jokers} on {cores} cores");
    }
}

#[test]
fn follows_a_shift_in_costs() {
    for mut machine in machines(costly(), 32.0) {
        let mut controller = machine.controller();
        machine.run(&mut controller, 100);
        machine.job.regions[1].operators[0] = operator("decode", 1e-3);
        machine.job.regions[WORK].operators[0] = operator("work", 5e-6);
        let run = machine.run(&mut controller, 20);
        assert!(run.shares[0] < 0.1 && run.last_share() >= 0.9, "{run:?}");
    }
}

/// Replicas of the costly operator only slow it down.
fn locked(mut machine: Machine) -> Machine {
    machine.contention = vec![(WORK, 1.5, 0.0)];
    machine
}

#[test]
fn undoes_a_change_that_does_not_help_and_does_not_flap() {
    for mut machine in machines(costly(), 2.0).map(locked).filter(|machine| machine.noise < 0.25) {
        let run = machine.run(&mut machine.controller(), 3000);
        let replicas: Vec<usize> = run.changes.iter().map(|change| change.1.0[WORK].replicas).collect();
        assert!(replicas[0] > 1 && replicas[1] == 1 && run.changes[1].0 <= 16, "{:?}", run.changes);
        assert!(replicas.len() <= 10 && machine.layout.0[WORK].replicas == 1, "{:?}", run.changes);
    }
}

#[test]
fn the_blacklist_expires() {
    let mut machine = locked(Machine::new(costly(), 2.0, 0.1, 0));
    let mut controller = machine.controller();
    assert!(machine.run(&mut controller, 60).changes.len() >= 2);
    // Nothing that the controller can measure with one replica changes.
    machine.contention.clear();
    let run = machine.run(&mut controller, 400);
    assert!(run.changes[0].0 > 20 && run.last_share() >= 0.9, "{:?}", run.changes);
}

#[test]
fn backs_off_from_a_jump_that_gained_but_overshot() {
    for mut machine in machines(costly(), 64.0).filter(|machine| machine.noise < 0.25) {
        machine.contention = vec![(WORK, 0.02, 0.005)];
        let run = machine.run(&mut machine.controller(), 200);
        assert!(run.shares[2] < 0.6 && run.last_share() >= 0.8, "{:?}", run.changes);
    }
}

#[test]
fn scales_in_when_load_falls_and_out_when_it_rises() {
    for mut machine in machines(costly(), 32.0) {
        let mut controller = machine.controller();
        machine.run(&mut controller, 50);
        for (load, replicas) in [(1e3, 2..=5), (12e3, 15..=64), (0.0, 1..=1), (12e3, 15..=64)] {
            machine.offered_rows_per_s = Some(load);
            let run = machine.run(&mut controller, 200);
            assert!(replicas.contains(&machine.layout.0[WORK].replicas), "at {load}: {:?}", run.changes);
            assert!(machine.capacity() > load && run.changes.len() <= 4, "at {load}: {:?}", run.changes);
        }
    }
}

/// One replica carries 140 rows/s.
fn alternate(machine: &mut Machine, phase_samples: usize) -> Vec<usize> {
    let (mut controller, mut replicas) = (machine.controller(), Vec::new());
    for load in [100.0, 150.0].into_iter().cycle().take(2000 / phase_samples) {
        machine.offered_rows_per_s = Some(load);
        let run = machine.run(&mut controller, phase_samples);
        replicas.extend(run.changes.iter().map(|change| change.1.0[WORK].replicas));
    }
    replicas
}

#[test]
fn an_alternating_load_gives_one_scale_up() {
    for phase_samples in [4, 40, 200] {
        for mut machine in machines(job(operator("work", 1.0 / 140.0)), 2.0) {
            let replicas = alternate(&mut machine, phase_samples);
            assert_eq!(replicas.len(), 1, "phases of {phase_samples}: {replicas:?}");
        }
        // A backlog hides the load, so with cores to spare the one scale-up may go too far and be trimmed.
        for mut machine in machines(job(operator("work", 1.0 / 140.0)), 32.0).filter(|it| it.noise < 0.15) {
            let replicas = alternate(&mut machine, phase_samples);
            assert!(replicas.len() <= 3 && replicas.is_sorted_by(|a, b| a > b), "{replicas:?}");
            assert!(machine.capacity() > 150.0);
        }
    }
}

fn is_left_alone_with_one_note(job: Profile, words: &str) {
    for mut machine in machines(job, 8.0) {
        let run = machine.run(&mut machine.controller(), 500);
        assert_eq!(run.changes, []);
        assert!(matches!(&run.notes[..], [note] if note.contains(words)), "{:?}", run.notes);
    }
}

#[test]
fn reports_skew_and_adds_no_replica() {
    is_left_alone_with_one_note(
        job(OperatorCost { hot_share: 0.9, ..operator("count", 1e-3) }),
        "skew limits",
    );
}

#[test]
fn leaves_a_job_alone_when_its_source_or_sink_is_the_limit() {
    for (region, words) in [(0, "the source (read)"), (SINK, "the sink (write)")] {
        let mut job = job(operator("work", 1e-5));
        job.regions[region].operators[0].busy_s = 3e-5;
        is_left_alone_with_one_note(job, words);
    }
}

#[test]
fn an_operator_that_waits_gets_far_more_replicas_than_cores() {
    for mut machine in machines(job(OperatorCost { busy_s: 1e-3, ..operator("call", 5e-6) }), 2.0) {
        let run = machine.run(&mut machine.controller(), 20);
        assert!(machine.layout.0[WORK].replicas >= 48 && run.last_share() >= 0.9, "{:?}", run.changes);
    }
}

/// The first reason that is given for a job which starts with this layout.
fn first_reason(job: Profile, layout: &str, cores: f64, offered_rows_per_s: Option<f64>) -> String {
    let mut machine = Machine::new(job, cores, 0.0, 0);
    (machine.layout, machine.offered_rows_per_s) = (layout.parse().unwrap(), offered_rows_per_s);
    machine.run(&mut machine.controller(), 20).reasons.remove(0)
}

#[test]
fn each_part_of_a_change_is_given_its_own_reason() {
    let mut moved = job(operator("work", 1e-3));
    moved.regions[1].replication_s = 1e-6;
    let reason = first_reason(moved, "1x1,2x1,1x1,1x1,1x1", 4.0, None);
    let parts = [
        "rows wait for [work]. ",
        "[decode] goes from 2 replicas to 1, to spend less CPU on handing rows on. ",
        "[work] goes from 1 to 4 replicas, to spread its work. ",
    ];
    assert!(reason.contains(&parts.concat()), "{reason}");
}

#[test]
fn a_bottleneck_that_loses_replicas_is_told_why_fewer_are_faster() {
    let mut shuffled = job(operator("work", 1e-5));
    shuffled.regions[WORK].replication_s = 1e-4;
    let reason = first_reason(shuffled, "1x1,1x1,1x1,2x1,1x1", 8.0, None);
    let why = "[work] goes from 2 replicas to 1, since handing rows on costs more than it gains.";
    assert!(reason.contains(why) && !reason.contains("busy"), "{reason}");
}

#[test]
fn a_job_that_keeps_up_is_as_busy_as_its_load_makes_it() {
    let reason = first_reason(costly(), "1x1,1x1,1x1,1x1,1x1", 8.0, Some(850.0));
    assert!(reason.starts_with("At 850 rows/s, [work] is 85% busy. [work] goes from 1 to 2"), "{reason}");
}

#[test]
fn a_job_that_is_short_of_cores_blames_no_operator() {
    let mut shuffled = job(operator("work", 1e-5));
    shuffled.regions[1].replication_s = 1e-5;
    let reason = first_reason(shuffled, "1x1,2x1,1x1,1x1,1x1", 1.0, None);
    assert!(reason.contains("rows wait for the CPU. [decode] goes from 2 replicas to 1"), "{reason}");
}
