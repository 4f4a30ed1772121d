//! `plimsoll explain`: regions, pipelines, replicas and the predicted throughput.

use plimsoll::internal::printed_as_csv;
use plimsoll_engine::{Explanation, Options};
use plimsoll_sql::Extensions;
use plimsoll_tuning::{OperatorCost, Prediction, format_rate};
use serde_json::{Value, json};

use crate::args::ExplainArgs;
use crate::console;
use crate::failure::Failure;

pub fn explain(args: ExplainArgs) -> Result<(), Failure> {
    let mut options = Options::default();
    let graph = args.job.text()?.plan(&Extensions::default(), &printed_as_csv, &mut options)?;
    args.tuning.apply(&mut options);
    let explanation = plimsoll_engine::explain(graph, &options, args.analyze)?;
    let prediction = explanation.profile.predict(&explanation.layout, explanation.cores);
    let text = if args.json {
        format!("{:#}\n", as_json(&explanation, &prediction))
    } else {
        drawing(&explanation, &prediction)
    };
    console::print(&text)
}

fn bottleneck(explanation: &Explanation, prediction: &Prediction) -> String {
    let (region, pipeline) = prediction.bottleneck;
    explanation
        .profile
        .name_of(region, explanation.layout.0[region].spans().nth(pipeline).unwrap_or_default())
}

fn operator_line(operator: &OperatorCost) -> String {
    let time = match operator.busy_s * 1e9 {
        ns @ ..1e4 => format!("{ns:.0} ns"),
        ns => format!("{:.0} µs", ns / 1e3),
    };
    let waits = if operator.cpu_s < operator.busy_s / 2.0 { ", mostly waiting" } else { "" };
    let per_row = if operator.rows_in < 1e-4 {
        String::new()
    } else {
        format!("{time:>9} a row, {:.3} rows out for each in{waits}", operator.rows_out / operator.rows_in)
    };
    format!("{:<22}{per_row}", operator.name).trim_end().into()
}

fn drawing(explanation: &Explanation, prediction: &Prediction) -> String {
    let Explanation { profile, layout, cores, inputs, .. } = explanation;
    let mut lines = Vec::new();
    for (index, (region, laid_out)) in profile.regions.iter().zip(&layout.0).enumerate() {
        let sources: Vec<_> = inputs[index].iter().map(|input| (input + 1).to_string()).collect();
        let from =
            if sources.is_empty() { String::new() } else { format!(", from {}", sources.join(" and ")) };
        let replicas = if laid_out.replicas == 1 {
            "1 replica".into()
        } else {
            format!("{} replicas", laid_out.replicas)
        };
        let (kind, busy) = (explanation.kinds[index], 100.0 * prediction.busy_shares[index]);
        lines.push(format!("region {}: {kind}{from}, {replicas}, {busy:.0}% busy", index + 1));
        for (pipeline, span) in laid_out.spans().enumerate() {
            for operator in span.clone() {
                let bracket = match (operator == span.start, operator + 1 == span.end) {
                    (true, true) => '─',
                    (true, false) => '┌',
                    (false, true) => '└',
                    (false, false) => '│',
                };
                let flag = if (index, pipeline) == prediction.bottleneck && operator == span.start {
                    "  ◀ slowest"
                } else {
                    ""
                };
                lines.push(format!("  {bracket} {}{flag}", operator_line(&region.operators[operator])));
            }
        }
    }
    let limit = match prediction.cores_wanted > *cores {
        true => format!("the cores are the bottleneck, and then [{}]", bottleneck(explanation, prediction)),
        false => format!("the bottleneck is [{}]", bottleneck(explanation, prediction)),
    };
    lines.push(format!("\nPredicted: {} on {cores} core(s); {limit}.", format_rate(prediction.rows_per_s)));
    lines.push(match explanation.rows_sampled {
        Some(rows) => format!("Costs were measured on {rows} rows."),
        None => "Costs are guesses; --analyze measures them.".into(),
    });
    lines.push(format!("To pin this layout: --layout {layout}\n"));
    lines.join("\n")
}

fn as_json(explanation: &Explanation, prediction: &Prediction) -> Value {
    let operator_json = |operator: &OperatorCost| {
        json!({
            "name": operator.name,
            "busy_ns_per_row": operator.busy_s * 1e9,
            "cpu_ns_per_row": operator.cpu_s * 1e9,
            "selectivity": operator.rows_out / operator.rows_in,
        })
    };
    let regions = explanation.profile.regions.iter().zip(&explanation.layout.0).enumerate().map(
        |(index, (region, laid_out))| {
            let pipelines = laid_out
                .spans()
                .map(|span| region.operators[span].iter().map(operator_json).collect::<Vec<_>>());
            json!({
                "region": index + 1,
                "kind": explanation.kinds[index],
                "inputs": explanation.inputs[index].iter().map(|input| input + 1).collect::<Vec<_>>(),
                "replicas": laid_out.replicas,
                "busy_share": prediction.busy_shares[index],
                "pipelines": pipelines.collect::<Vec<_>>(),
            })
        },
    );
    json!({
        "layout": explanation.layout.to_string(),
        "cores": explanation.cores,
        "cores_wanted": prediction.cores_wanted,
        "predicted_rows_per_second": prediction.rows_per_s,
        "bottleneck": bottleneck(explanation, prediction),
        "rows_sampled": explanation.rows_sampled,
        "regions": regions.collect::<Vec<_>>(),
    })
}
