//! A snapshot as Prometheus metrics. A figure that is not known is left out.
//!
//! A partition is a label only of its lag, which files do not have: a followed folder has ever new ones.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use super::board::Board;
use super::lag::Lag;
use super::snapshot::{Checkpoints, Counts, Footprint, Region, Table};

type Labels = Vec<(&'static str, String)>;

struct Metrics(Registry);

pub fn of(board: &Board) -> Registry {
    let (mut metrics, snapshot) = (Metrics(Registry::with_prefix("plimsoll")), &board.snapshot);
    metrics.gauge("start_time_seconds", "When this process started", Some(seconds(board.started_ms)));
    metrics.gauge("healthy", "1 while /healthz passes", Some(board.faults().is_empty().into()));
    metrics.gauge("troubles", "Services that are being retried", Some(snapshot.troubles.len() as f64));
    snapshot.counts.iter().for_each(|counts| metrics.counts(counts));
    snapshot.cluster.iter().for_each(|cluster| metrics.cluster(cluster));
    snapshot.checkpoints.iter().for_each(|checkpoints| metrics.checkpoints(checkpoints));
    metrics.regions(&snapshot.regions);
    metrics.tables(&snapshot.tables);
    metrics.lags(&snapshot.lags);
    metrics.0
}

fn seconds(ms: i64) -> f64 {
    ms as f64 / 1e3
}

impl Metrics {
    fn counts(&mut self, counts: &Counts) {
        self.counter("rows_in", "Records read, rejected ones included", counts.rows_in);
        self.counter("rows_out", "Rows written, to all sinks", counts.rows_out);
        self.counter("rows_late", "Rows set aside as late", counts.late);
        self.counter("rows_rejected", "Rows set aside as rejected", counts.rejected);
        self.counter("read_bytes", "Input read", counts.bytes_in);
        self.gauge(
            "state_bytes",
            "The most state held at once, in memory and on disk",
            Some(counts.state_bytes as f64),
        );
        self.counter(
            "spilled_bytes",
            "State written to disk to stay within the memory limit",
            counts.spilled_bytes,
        );
        self.gauge(
            "unread_bytes",
            "Recorded input still to read",
            counts.bytes_left.map(|bytes| bytes as f64),
        );
    }

    fn cluster(&mut self, cluster: &Footprint) {
        self.gauge(
            "flink_task_managers",
            "TaskManagers that have registered",
            Some(cluster.processes as f64),
        );
        self.gauge("flink_slots", "Their slots", Some(cluster.slots.into()));
        self.gauge("flink_used_slots", "Slots in which the job runs", Some(cluster.used_slots.into()));
        self.gauge("flink_lag_rows", "Rows that wait to be read by the job's sources", cluster.lag_rows);
        self.gauge(
            "flink_watermark_lag_seconds",
            "The wall clock less the watermark",
            cluster.lag_ms.map(seconds),
        );
    }

    fn checkpoints(&mut self, Checkpoints { count, last, .. }: &Checkpoints) {
        self.counter("checkpoints", "Checkpoints completed", *count);
        let Some(last) = last else { return };
        self.gauge(
            "last_checkpoint_timestamp_seconds",
            "When the last one completed",
            Some(seconds(last.at_ms)),
        );
        self.gauge(
            "last_checkpoint_duration_seconds",
            "How long it took",
            Some(seconds(last.took_ms as i64)),
        );
        self.gauge("last_checkpoint_bytes", "What it wrote", Some(last.bytes as f64));
    }

    fn regions(&mut self, regions: &[Region]) {
        let labels = |(index, region): (usize, &Region)| {
            vec![("region", (index + 1).to_string()), ("operators", region.pipelines.concat().join(", "))]
        };
        let regions: Vec<_> = regions.iter().enumerate().map(labels).zip(regions).collect();
        self.gauges("region_replicas", "Replicas of a region", &regions, |region| {
            Some(region.replicas as f64)
        });
        self.gauges("region_busy_ratio", "The share of time in which they work", &regions, |region| {
            region.busy
        });
        self.gauges("region_rows_per_second", "Rows that enter it", &regions, |region| {
            region.rows_per_second
        });
    }

    fn tables(&mut self, tables: &[Table]) {
        let tables: Vec<_> =
            tables.iter().map(|table| (vec![("table", table.name.clone())], table)).collect();
        self.counters("table_rows", "Rows that the watermark has seen", &tables, |table| table.rows);
        self.counters("table_rows_behind", "Rows that came behind it", &tables, |table| table.behind);
        let mut gauges =
            |name, help, figure: fn(&Table) -> Option<f64>| self.gauges(name, help, &tables, figure);
        gauges("table_late_budget_ratio", "The share of rows that may come behind it", |table| {
            table.late_rate
        });
        gauges("table_rows_far_ahead", "Rows with a clock that is not trusted", |table| {
            Some(table.far_ahead as f64)
        });
        gauges("table_wait_seconds", "The longest wait of any partition", |table| table.wait_ms.map(seconds));
        gauges("table_watermark_timestamp_seconds", "The watermark", |table| table.watermark_ms.map(seconds));
        gauges("table_watermark_lag_seconds", "The wall clock less the watermark", |table| {
            table.lag_ms.map(seconds)
        });
        gauges("table_partitions", "Partitions that have been found", |table| {
            Some(table.partition_count as f64)
        });
        gauges("table_idle_partitions", "Those that are idle", |table| Some(table.idle_count as f64));
        let keys = tables.iter().flat_map(|(labels, table)| {
            table.lagging_keys.iter().map(|key| ([&labels[..], &[("key", key.key.clone())]].concat(), key))
        });
        let help = "How far the last row of an overdue key trails its table, for the few furthest behind";
        self.gauges("key_lag_seconds", help, &Vec::from_iter(keys), |key| Some(seconds(key.lag_ms)));
    }

    fn lags(&mut self, lags: &[Lag]) {
        let tables: Vec<_> = lags.iter().map(|lag| (vec![("table", lag.table.clone())], &lag.rows)).collect();
        let partitions = lags.iter().flat_map(|lag| {
            let labels = |name: &String| vec![("table", lag.table.clone()), ("partition", name.clone())];
            lag.partitions.iter().map(move |(name, rows)| (labels(name), rows))
        });
        let (partitions, figure): (Vec<_>, _) = (partitions.collect(), |rows: &u64| Some(*rows as f64));
        self.gauges("table_lag_rows", "Rows that wait in Kafka to be read", &tables, figure);
        self.gauges("partition_lag_rows", "Rows that wait in one Kafka partition", &partitions, figure);
    }

    fn counter(&mut self, name: &str, help: &str, count: u64) {
        self.0.register(name, help, ConstCounter::new(count));
    }

    fn gauge(&mut self, name: &str, help: &str, figure: Option<f64>) {
        figure.into_iter().for_each(|figure| self.0.register(name, help, ConstGauge::new(figure)));
    }

    fn counters<T>(&mut self, name: &str, help: &str, items: &[(Labels, &T)], count: fn(&T) -> u64) {
        let family = Family::<Labels, Counter>::default();
        items.iter().for_each(|(labels, item)| _ = family.get_or_create(labels).inc_by(count(item)));
        self.0.register(name, help, family);
    }

    fn gauges<T>(&mut self, name: &str, help: &str, items: &[(Labels, &T)], figure: fn(&T) -> Option<f64>) {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        let known = items.iter().filter_map(|(labels, item)| Some((labels, figure(item)?)));
        known.for_each(|(labels, figure)| _ = family.get_or_create(labels).set(figure));
        self.0.register(name, help, family);
    }
}
