// The live page: shows each new status.json as soon as there is one. The types are those of `ui/snapshot.rs`.

/* global Page, Patch, drawGraph, partitionCards */
"use strict";

/**
 * @typedef {{rows_in: number, rows_out: number, late: number, rejected: number, bytes_left: ?number}} Counts
 * @typedef {{processes: number, slots: number, used_slots: number, lag_rows: ?number, lag_ms: ?number}} Footprint
 * @typedef {{count: number, interval_ms: ?number, last: ?{at_ms: number, took_ms: number, bytes: number}}} Checkpoints
 *
 * @typedef {object} Point
 * @property {number} at_ms
 * @property {?number} rows_in_per_second
 * @property {?number} rows_out_per_second
 * @property {?number} bytes_left
 * @property {?number} lag_rows
 * @property {?number} lag_ms
 * @property {?number} replicas
 * @property {?number} slots
 * @property {{wait_ms: ?number, behind_share: ?number}[]} tables
 *
 * @typedef {object} Status
 * @property {string} version
 * @property {number} started_ms
 * @property {number} now_ms
 * @property {string} name
 * @property {string} state
 * @property {?{state: string, failure: ?string, summary: string[]}} ending
 * @property {?number} resumed_from
 * @property {boolean} could_keep_state
 * @property {string[]} stalls
 * @property {string[]} troubles
 * @property {?number} rows_in_per_second
 * @property {?number} rows_out_per_second
 * @property {?Counts} counts
 * @property {?Footprint} cluster
 * @property {Region[]} regions
 * @property {Table[]} tables
 * @property {Lag[]} lags
 * @property {?Checkpoints} checkpoints
 * @property {{at_ms: number, action: string, reason: string}[]} decisions
 * @property {Point[]} history
 *
 * @typedef {object} Panel A chart over time.
 * @property {string} title
 * @property {string} note
 * @property {Axis} y
 * @property {(Line & {of: (point: Point) => ?number})[]} lines
 */

(() => {
  const { byId, element, format, orDash } = Page;
  const RETRY_MS = 1000;
  const [PAGE_NUMBER] = crypto.getRandomValues(new Uint32Array(1));
  const PATIENCE_MS = 5000;
  const POINTS_SHOWN = 600;
  const CHART_HEIGHT_PX = 132;
  const WHOLE_STEPS = Array.from({ length: 16 }, (_, power) => [1, 2, 5].map((step) => step * 10 ** power)).flat();

  /** @type {?Status} */
  let shown = null;
  /** @type {Point[]} */
  let points = [];
  /** @type {{outline: string, plots: uPlot[]}} */
  let charts = { outline: "", plots: [] };

  /** @type {(ms: number) => string} */
  const clock = (ms) => new Date(ms).toLocaleTimeString("en-GB");

  /** @type {(id: string, ...children: HTMLElement[]) => void} */
  const fill = (id, ...children) => Patch.children(byId(id), children);

  /** @type {(id: string, label: string, value: string, note: string, tone?: string) => HTMLElement} */
  function figure(id, label, value, note, tone = "") {
    const parts = [element("span", label), element(`b.${tone}`, value), element("small", note)];
    return Object.assign(element("div.figure", ...parts), { id });
  }

  /** @param {Table} table */
  function tableFigures({ name, policy, rows, behind, late_rate, wait_ms }, index = 0) {
    const share = behind / Math.max(rows, 1);
    const budget = late_rate == null ? "no budget is set" : `${format.percent(late_rate)} allowed`;
    const tone = late_rate == null ? "" : share > late_rate ? "warn" : "good";
    return [
      figure(`wait-${index}`, `Wait of ${name}`, orDash(wait_ms, format.duration), `${policy} watermark`),
      figure(`behind-${index}`, "Behind its watermark", format.percent(share), budget, tone),
    ];
  }

  /** @param {Status} status */
  function figures({ counts, cluster, tables, lags, regions, ending, rows_in_per_second, rows_out_per_second }) {
    if (counts) {
      const { rows_in, rows_out, late, rejected } = counts;
      const perSecond = (/** @type {?number} */ rate) => (ending ? "in all" : `${orDash(rate, format.compact)} a second`);
      const lag = format.count(lags.reduce((sum, { rows }) => sum + rows, 0));
      const share = (/** @type {number} */ rows) => `${format.percent(rows / Math.max(rows_in, 1))} of rows in`;
      return [
        figure("rows-in", "Rows in", format.count(rows_in), perSecond(rows_in_per_second)),
        figure("rows-out", "Rows out", format.count(rows_out), perSecond(rows_out_per_second)),
        figure("late", "Set aside as late", format.count(late), share(late)),
        figure("rejected", "Rejected", format.count(rejected), share(rejected), rejected > 0 ? "warn" : ""),
        ...(lags.length > 0 ? [figure("backlog", "Lag", lag, "rows wait to be read")] : []),
        ...tables.flatMap(tableFigures),
      ];
    }
    if (!cluster) return [];
    const widest = regions.length > 0 ? Math.max(...regions.map((region) => region.replicas)) : null;
    return [
      figure("rate", "Rows in", orDash(rows_in_per_second, format.compact), "a second"),
      figure("backlog", "Lag", orDash(cluster.lag_rows, format.count), "rows wait to be read"),
      figure("parallelism", "Parallelism", orDash(widest, format.count), "of the widest vertex"),
      figure("slots", "Slots in use", format.count(cluster.used_slots), `of ${format.count(cluster.slots)}`),
      figure("processes", "TaskManagers", format.count(cluster.processes), "have registered"),
    ];
  }

  /** @type {(status: Status) => Panel[]} */
  function panels({ counts, tables, lags }) {
    const time = { format: format.duration, steps: Page.durationSteps };
    /** @type {Panel} */
    const throughput = {
      title: "Throughput",
      note: "rows a second",
      y: {},
      lines: [{ label: "in", colour: "blue", shape: "area", of: (point) => point.rows_in_per_second }],
    };
    /** @type {Panel} */
    const timeLag = {
      title: "Watermark lag",
      note: "how far the watermark is behind the clock",
      y: { ...time, range: (_, least, most) => [Math.min(0, 1.1 * least), Math.max(1.1 * most, 1)] },
      lines: [{ label: "lag", colour: "violet", shape: "area", of: (point) => point.lag_ms }],
    };
    /** @type {Panel} */
    const backlog = {
      title: "Lag",
      note: "rows that wait to be read",
      y: { steps: WHOLE_STEPS },
      lines: [{ label: "rows", colour: "amber", shape: "area", of: (point) => point.lag_rows }],
    };
    /** @type {Panel} */
    const unread = {
      title: "Input",
      note: "still to read",
      y: { format: format.bytes, steps: WHOLE_STEPS },
      lines: [{ label: "unread", colour: "amber", shape: "area", of: (point) => point.bytes_left }],
    };
    if (!counts) {
      /** @type {Panel} */
      const size = {
        title: "Size",
        note: "what the job has, and what the cluster offers",
        y: { steps: WHOLE_STEPS },
        lines: [
          { label: "parallelism", colour: "teal", shape: "steps", of: (point) => point.replicas },
          { label: "slots", colour: "muted", shape: "dashed", of: (point) => point.slots },
        ],
      };
      return [throughput, backlog, size, ...(points.some((point) => point.lag_ms != null) ? [timeLag] : [])];
    }
    throughput.lines.push({ label: "out", colour: "teal", of: (point) => point.rows_out_per_second });
    const progress = counts.bytes_left != null ? [unread] : tables.length > 0 ? [timeLag] : [];
    /** @type {(table: Table, at: number) => Panel[]} */
    const ofTable = ({ name, late_rate }, at) => {
      /** @type {Panel["lines"]} */
      const budget = late_rate == null ? [] : [{ label: "budget", colour: "red", shape: "dashed", of: () => late_rate }];
      return [
        {
          title: `Wait of ${name}`,
          note: "how long rows are held for stragglers",
          y: time,
          lines: [{ label: "longest wait", colour: "teal", shape: "area", of: (point) => point.tables[at]?.wait_ms }],
        },
        {
          title: `Late share of ${name}`,
          note: "rows behind the watermark, of all so far",
          y: { format: format.percent },
          lines: [{ label: "behind", colour: "amber", of: (point) => point.tables[at]?.behind_share }, ...budget],
        },
      ];
    };
    return [throughput, ...(lags.length > 0 ? [backlog] : []), ...progress, ...tables.flatMap(ofTable)];
  }

  /** @type {(wanted: Panel[], started_ms: number) => void} */
  function showCharts(wanted, started_ms) {
    // A plot keeps the lines that it was made with, and must be given data for just those.
    const outline = JSON.stringify([started_ms, wanted]);
    if (outline !== charts.outline) {
      charts.plots.forEach((plot) => plot.destroy());
      const frames = wanted.map(() => element("div"));
      const cards = wanted.map(({ title, note }, at) =>
        element("section.card", element("h2", title, element("small", note)), frames[at]),
      );
      if (cards.length % 2 === 1) cards[0].classList.add("wide");
      byId("charts").replaceChildren(...cards);
      /** @type {Axis} */
      const x = { range: (_, first, last) => (last == null ? [null, null] : [Math.min(first, last - 10), last]) };
      const options = { cursor: { y: false, drag: { x: false }, sync: { key: "time" } } };
      const draw = (/** @type {Panel} */ { lines, y }, /** @type {number} */ at) =>
        Page.chart(frames[at], { lines, x, y, height: CHART_HEIGHT_PX, options }, [[], ...lines.map(() => [])]);
      charts = { outline, plots: wanted.map(draw) };
    }
    const times = points.map((point) => point.at_ms / 1000);
    wanted.forEach(({ lines }, at) => {
      charts.plots[at].setData([times, ...lines.map((line) => points.map((point) => line.of(point) ?? null))]);
    });
  }

  /** @param {Status} status */
  function checkpointWords({ checkpoints, cluster, could_keep_state, ending, now_ms }) {
    if (could_keep_state) return ["None are kept. With --state DIR, the job can be resumed."];
    if (!checkpoints) return cluster ? ["Flink tells of none."] : [];
    const { count, interval_ms, last } = checkpoints;
    const words = [element("b", format.count(count)), ending && !cluster ? " in all" : " so far"];
    words.push(interval_ms == null ? "." : `, one every ${format.duration(interval_ms)}.`);
    if (last) {
      const when = ending ? `at ${clock(last.at_ms)}` : `${format.duration(Math.max(0, now_ms - last.at_ms))} ago`;
      words.push(` The last, ${when}, took ${format.duration(last.took_ms)} and wrote ${format.bytes(last.bytes)}.`);
    }
    return words;
  }

  /** @param {Status} status */
  function badge({ state, stalls, troubles, ending }) {
    if (ending) return element(`span.badge.${ending.failure == null ? "muted" : "bad"}`, ending.state);
    if (stalls.length > 0) return element("span.badge.bad", "stalled");
    if (state !== "running") return element("span.badge.warn", state);
    return troubles.length > 0 ? element("span.badge.warn", "retrying") : element("span.badge.good", state);
  }

  /** @param {Status} status */
  function alerts({ state, stalls, troubles, ending, cluster, now_ms }) {
    if (!ending) {
      return [
        ...stalls.map((stall) => element("p.alert.bad", stall)),
        ...troubles.map((trouble) => element("p.alert.warn", trouble)),
      ];
    }
    const { failure, summary } = ending;
    const headline = `${cluster ? "The autoscaler stopped" : failure == null ? "The job ended" : "The job failed"} at ${clock(now_ms)}`;
    const lines = [...summary, ...(cluster ? [`The job's last known state: ${state}.`] : [])];
    const parts = [element("b", headline, failure == null ? "." : ": "), failure ?? "", ...lines.map((line) => element("span", line))];
    return [Object.assign(element(`p.alert.${failure == null ? "muted" : "bad"}`, ...parts), { id: "ending" })];
  }

  /** @param {Status} status */
  function show(status) {
    const { name, version, started_ms, resumed_from, decisions } = status;
    const since = new Date(started_ms).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
    const resumed = resumed_from == null ? "" : `, resumed from checkpoint ${resumed_from}`;
    document.title = `${status.ending ? `${status.ending.state}: ` : ""}${name} · plimsoll`;
    document.body.classList.remove("stale");
    byId("main").hidden = false;
    byId("links").hidden = status.ending != null;
    fill("name", element("span", name));
    fill("about", element("span", `plimsoll ${version}, since ${since}${resumed}`));
    fill("state", badge(status));
    fill("alerts", ...alerts(status));
    fill("figures", ...figures(status));
    showCharts(panels(status), started_ms);
    drawGraph(byId("graph"), status.regions);
    fill("watermarks", ...partitionCards(status.tables, status.lags, status.ending != null));
    const checkpoints = checkpointWords(status);
    byId("checkpoints-card").hidden = checkpoints.length === 0;
    fill("checkpoints", element("span", ...checkpoints));
    const entries = decisions.map(({ at_ms, action, reason }) => {
      const parts = [element("time", clock(at_ms)), " ", element("b", action), " ", reason];
      return Patch.keyed(String(at_ms), element(action === "note" ? "li.note" : "li", ...parts));
    });
    fill("decisions", ...entries.reverse());
  }

  function showLoss() {
    const since = shown ? ` These figures are from ${clock(shown.now_ms)}.` : "";
    document.body.classList.add("stale");
    fill("state", element("span.badge.muted", "no answer"));
    fill("alerts", element("p.alert.muted", `plimsoll cannot be reached, and has not said that it ended.${since}`));
  }

  /**
   * The server holds the request until it has news, and gives a page that asks in this way its last status.
   * @param {?Status} last
   * @returns {Promise<?Status>}
   */
  async function ask(last) {
    const url = `status.json?since=${last?.now_ms ?? 0}&page=${PAGE_NUMBER}`;
    try {
      const response = await fetch(url, { cache: "no-store", signal: AbortSignal.timeout(PATIENCE_MS) });
      return response.ok ? await response.json() : null;
    } catch {
      return null;
    }
  }

  /** @type {(status: Status) => string} */
  const condition = (status) => `${status.started_ms} ${badge(status).textContent}`;

  /** It goes on after the job has ended, since another may be started at the same address. */
  async function follow() {
    const status = await ask(shown);
    if (!status || status.ending) setTimeout(follow, RETRY_MS);
    if (!status) return shown?.ending || Patch.evenIfSelected(showLoss);
    const isRoutine = shown && !document.body.classList.contains("stale") && condition(shown) === condition(status);
    const kept = status.started_ms === shown?.started_ms ? points : [];
    [shown, points] = [status, [...kept, ...status.history].slice(-POINTS_SHOWN)];
    // With no timer, which a browser holds back in a hidden tab.
    if (!status.ending) follow();
    return isRoutine ? show(status) : Patch.evenIfSelected(() => show(status));
  }

  addEventListener("resize", () => shown && drawGraph(byId("graph"), shown.regions));
  follow();
})();
