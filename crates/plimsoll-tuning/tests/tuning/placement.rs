//! Placement, against trying every placement with the model written out plainly.

use plimsoll_tuning::performance::Model;
use plimsoll_tuning::placement::{
    Link, Method, Moving, Network, Node, Operator, Placement, Problem, Scaling, Stream, Weights,
    choose_replicas, place,
};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const ENDLESS: &dyn Fn() -> f64 = &|| 1e6;
const RESPONSE: Weights = Weights { response: 1.0, availability: 0.0, network: 0.0 };

fn random_problem(seed: u64, most_operators: usize, most_nodes: usize) -> Problem {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let (operators, nodes) = (random.random_range(1..=most_operators), random.random_range(1..=most_nodes));
    let [response, availability, network] = match seed % 5 {
        pure @ 0..3 => [0, 1, 2].map(|index| f64::from(index == pure)),
        _ => [(); 3].map(|()| random.random_range(0.01..1.0)),
    };
    let sum = response + availability + network;
    let mut links: Vec<_> = (0..nodes * nodes)
        .map(|_| Link::new(random.random_range(0.0..50.0), random.random_range(0.9..=1.0)))
        .collect();
    for (a, b) in (0..nodes).flat_map(|a| (0..a).map(move |b| (a, b))).filter(|_| random.random_bool(0.2)) {
        (links[a * nodes + b], links[b * nodes + a]) = (Link::NONE, Link::NONE);
    }
    let is_running = random.random_bool(0.25);
    Problem {
        weights: Weights {
            response: response / sum,
            availability: availability / sum,
            network: network / sum,
        },
        nodes: (0..nodes)
            .map(|index| Node {
                name: format!("n{index}"),
                slots: random.random_range(1..=5),
                speed: random.random_range(0.3..3.0),
                availability: random.random_range(0.9..=1.0),
            })
            .collect(),
        network: Network::new(nodes, |from, to| links[from * nodes + to]),
        operators: (0..operators)
            .map(|index| Operator {
                name: format!("o{index}"),
                slots: random.random_range(0..=2),
                time_ms: random.random_range(0.0..20.0),
                eligible: match random.random_range(0..5) {
                    0 => vec![random.random_range(0..nodes)],
                    1 => (0..nodes).filter(|&node| node == index % nodes || random.random()).collect(),
                    _ => (0..nodes).collect(),
                },
                current: is_running.then(|| random.random_range(0..nodes)),
                state_mb: random.random_range(0.0..1000.0),
                scaling: None,
            })
            .collect(),
        // Higher numbers feed lower ones, so that the order has to be worked out.
        streams: (0..operators)
            .flat_map(|from| (0..from).map(move |to| (from, to)))
            .map(|(from, to)| Stream { from, to, rate: random.random_range(-1000.0..1000.0) })
            .filter(|stream| stream.rate >= 0.0)
            .collect(),
        moving: Moving { restart_s: 100.0, ..Moving::default() },
    }
}

fn longest_path_ms(problem: &Problem, nodes: &[usize], from: usize) -> f64 {
    let onward = problem.streams.iter().filter(|stream| stream.from == from).map(|stream| {
        problem.network.link(nodes[from], nodes[stream.to]).delay_ms
            + longest_path_ms(problem, nodes, stream.to)
    });
    problem.operators[from].time_ms / problem.nodes[nodes[from]].speed + onward.fold(0.0, f64::max)
}

/// Nothing if a constraint is broken. Only the ranges are taken from the answer.
fn plain_objective(problem: &Problem, nodes: &[usize], answer: Option<&Placement>) -> Option<f64> {
    let placed = || problem.operators.iter().zip(nodes.iter().copied());
    let links = || {
        problem
            .streams
            .iter()
            .map(|stream| (stream, problem.network.link(nodes[stream.from], nodes[stream.to])))
    };
    let load =
        |node: usize| placed().filter(|&(_, on)| on == node).map(|(operator, _)| operator.slots).sum::<u32>();
    if !placed()
        .all(|(operator, node)| operator.eligible.contains(&node) && load(node) <= problem.nodes[node].slots)
        || links().any(|(_, link)| link.delay_ms.is_infinite())
    {
        return None;
    }
    let Some(answer) = answer else { return Some(0.0) };
    let response = (0..nodes.len()).map(|from| longest_path_ms(problem, nodes, from)).fold(0.0, f64::max);
    let availability = nodes
        .iter()
        .map(|&node| problem.nodes[node].availability)
        .chain(links().map(|(_, link)| (-link.risk).exp()))
        .product::<f64>();
    let usage = links().map(|(stream, link)| stream.rate * link.delay_ms).sum();
    let scaled = |value: f64, low: f64, high: f64| {
        assert!(value >= low - 1e-6 && value <= high + 1e-6, "{value} is outside {low}..{high}");
        if high - low > 1e-12 * high { (value - low) / (high - low) } else { 0.0 }
    };
    let (low, high, moving) = (answer.ranges.low, answer.ranges.high, problem.moving);
    let moved: Vec<f64> = placed()
        .filter(|(operator, node)| operator.current.is_some_and(|was| was != *node))
        .map(|(operator, _)| operator.state_mb)
        .collect();
    let pause_s =
        if moved.is_empty() { 0.0 } else { moving.restart_s + moved.iter().sum::<f64>() / moving.mb_per_s };
    Some(
        problem.weights.response * scaled(response, low.response_ms, high.response_ms)
            + problem.weights.availability * scaled(-availability.ln(), low.risk, high.risk)
            + problem.weights.network * scaled(usage, low.network_usage, high.network_usage)
            + pause_s / moving.horizon_s,
    )
}

fn brute_force(problem: &Problem, answer: Option<&Placement>) -> Option<f64> {
    let (operators, nodes) = (problem.operators.len() as u32, problem.nodes.len());
    let placement =
        |code: usize| (0..operators).map(|index| code / nodes.pow(index) % nodes).collect::<Vec<_>>();
    (0..nodes.pow(operators))
        .filter_map(|code| plain_objective(problem, &placement(code), answer))
        .reduce(f64::min)
}

#[test]
fn exact_and_auto_equal_brute_force_for_each_objective_and_for_mixes() {
    let (mut feasible, mut infeasible) = (0, 0);
    for seed in 0.. {
        let problem = random_problem(seed, 5, 4);
        let (exact, auto) = (place(&problem, Method::Exact, ENDLESS), place(&problem, Method::Auto, ENDLESS));
        let best = brute_force(&problem, exact.as_ref().ok());
        assert_eq!((exact.is_ok(), auto.is_ok()), (best.is_some(), best.is_some()), "seed {seed}: {exact:?}");
        for answer in exact.iter().chain(&auto) {
            let plain = plain_objective(&problem, &answer.nodes, Some(answer)).unwrap();
            assert!(answer.is_proven_best, "seed {seed}");
            assert!(
                (answer.objective - plain).abs() < 1e-9 && plain - best.unwrap() < 1e-8,
                "seed {seed}: {answer:?}, {best:?}"
            );
        }
        *if best.is_some() { &mut feasible } else { &mut infeasible } += 1;
        if feasible == 500 {
            break;
        }
    }
    assert!(infeasible > 20, "{infeasible}");
}

#[test]
fn no_method_breaks_a_capacity_or_a_pin_even_with_no_time() {
    for seed in 0..100 {
        let problem = random_problem(seed, 6, 7);
        let greedy = place(&problem, Method::Greedy, ENDLESS);
        for ((name, method), time_left) in
            Method::NAMED.into_iter().flat_map(|method| [(method, ENDLESS), (method, &|| 0.0)])
        {
            let answer = place(&problem, method, time_left);
            assert_eq!(answer.is_ok(), greedy.is_ok(), "seed {seed}, {name}");
            if let Ok(answer) = answer {
                let plain = plain_objective(&problem, &answer.nodes, Some(&answer));
                assert!(
                    plain.is_some_and(|plain| (plain - answer.objective).abs() < 1e-9),
                    "seed {seed}, {name}"
                );
            }
        }
    }
}

/// Nodes on a line, each at so many ms from the first, with so many slots.
fn on_a_line(nodes: &[(f64, u32)], operators: Vec<Operator>) -> Problem {
    Problem {
        weights: RESPONSE,
        nodes: nodes
            .iter()
            .map(|&(at, slots)| Node { name: format!("at {at}"), slots, speed: 1.0, availability: 1.0 })
            .collect(),
        network: Network::new(nodes.len(), |from, to| Link::new((nodes[from].0 - nodes[to].0).abs(), 1.0)),
        streams: (1..operators.len()).map(|to| Stream { from: to - 1, to, rate: 1.0 }).collect(),
        operators,
        moving: Moving::default(),
    }
}

fn operator(eligible: impl IntoIterator<Item = usize>) -> Operator {
    Operator { slots: 1, time_ms: 1.0, eligible: eligible.into_iter().collect(), ..Operator::default() }
}

#[test]
fn auto_straightens_a_long_chain_over_full_nodes() {
    let nodes: Vec<_> = (0..14).map(|index| (f64::from(index * 5 % 14), 1)).collect();
    let chain = (0..14).map(|index| {
        operator(match index {
            0 => 0..1,
            13 => 11..12,
            _ => 0..14,
        })
    });
    let problem = on_a_line(&nodes, chain.collect());
    assert!(place(&problem, Method::Local, ENDLESS).unwrap().measures.response_ms > 27.0);
    assert_eq!(place(&problem, Method::Auto, ENDLESS).unwrap().measures.response_ms, 13.0 + 14.0);
}

#[test]
fn distant_replicas_are_added_only_where_they_pay_for_the_distance() {
    let replicas = |far_ms: f64| {
        let scaling = Some(Scaling { max_replicas: 8, model: Model { alpha: 12.0, beta: 1.0, gamma: 0.1 } });
        let problem =
            on_a_line(&[(0.0, 3), (far_ms, 4)], vec![operator([0]), Operator { scaling, ..operator(0..2) }]);
        choose_replicas(&problem, &[0, 0]).remove(0).nodes
    };
    // Two near replicas take 6 s, and six take 2 s plus the delay's share.
    assert_eq!(replicas(41.0), [0, 0]);
    assert_eq!(replicas(39.0), [0, 0, 1, 1, 1, 1]);
}

#[test]
fn a_batch_is_timed_from_the_farthest_replica_of_its_input() {
    let scaled = |max_replicas, alpha, gamma| Operator {
        scaling: Some(Scaling { max_replicas, model: Model { alpha, beta: 1.0, gamma } }),
        ..operator(0..2)
    };
    let problem = on_a_line(&[(0.0, 2), (8.0, 1)], vec![scaled(2, 12.0, 0.0), scaled(1, 1.0, 0.5)]);
    let chosen = choose_replicas(&problem, &[0, 0]);
    assert_eq!(chosen[0].nodes, [0, 1]);
    assert_eq!((chosen[1].seconds, chosen[1].alone_seconds), (5.0, 5.0));
}

#[test]
fn a_job_moves_only_if_the_gain_pays_for_the_pause() {
    let placed = |state_mb: f64| {
        let worker = Operator { current: Some(1), state_mb, ..operator(0..3) };
        place(
            &on_a_line(&[(0.0, 2), (1.0, 1), (100.0, 1)], vec![operator([0]), worker]),
            Method::Auto,
            ENDLESS,
        )
        .unwrap()
    };
    // The gain is 1% of the range, which is worth 36 s of the hour.
    assert_eq!((placed(250.0).nodes, placed(250.0).measures.pause_s), (vec![0, 0], 35.0));
    assert_eq!((placed(270.0).nodes, placed(270.0).measures.pause_s), (vec![0, 1], 0.0));
}
