// The page of `plimsoll tune --html`. Its words and figures come ready made; this lays them out and draws the charts.

/* global Page */
"use strict";

/**
 * @typedef {{header: string[], rows: {cells: string[], remark: string}[]}} TuneTable
 *
 * @typedef {object} TuneReport
 * @property {string} input
 * @property {{headline: string, notes: string[], delays: TuneTable, policies: TuneTable, legend: string,
 *   bursts: string[], keys: string[], advice: [string, string][]}} account
 * @property {[string, string, string][]} figures A label, a value and a note.
 * @property {number} rows
 * @property {number} late_rate
 * @property {boolean} is_over_rate
 * @property {number} best_delay_ms
 * @property {boolean} has_arrivals
 * @property {{policy: string, label: string, late_share: number, mean_wait_ms: number}[]} curve By rising wait.
 * @property {{at_ms: number[], lag_ms: number[], wait_ms: (number | null)[], is_late: boolean[]}} timeline
 *
 * @typedef {object} Squashed An axis that is logarithmic, but for a linear stretch that lets it show zero.
 * @property {(value: number) => number} place
 * @property {Axis} axis
 * @property {uPlot.Axis.Splits} splits
 */

(() => {
  const { element, byId, format } = Page;
  /** @type {TuneReport} */
  const report = JSON.parse(byId("report").textContent ?? "");
  const { account, curve, timeline } = report;

  const tenfoldDurations = [0, 1, 10, 100, 1e3, 1e4, 6e4, 6e5, 36e5, 216e5, 864e5, 864e6, 864e7];
  const tenfoldShares = [0, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.1, 1];

  /**
   * @param {number} unit Values below this are near zero.
   * @param {[number, number]} extent
   * @param {number[][]} ladders Round values for the ticks. The first that gives three is used.
   * @param {number} room The least pixels between ticks.
   * @param {Axis & {format: (value: number) => string}} axis
   * @returns {Squashed}
   */
  function squashed(unit, [least, most], ladders, room, axis) {
    /** @type {(value: number) => number} */
    const place = (value) => Math.asinh(value / unit);
    const margin = 0.06 * (place(most) - place(least)) || 0.5;
    const [low, high] = [place(least) - margin, place(most) + margin];
    /** @type {uPlot.Axis.Splits} */
    const splits = (plot, index) => {
      const pixels = (index === 0 ? plot.bbox.width : plot.bbox.height) / uPlot.pxRatio;
      const choices = ladders.map((ladder) => {
        /** @type {number[]} */
        const ticks = [];
        for (const tick of ladder.map(place).filter((tick) => tick >= low && tick <= high)) {
          if ((tick - (ticks.at(-1) ?? -Infinity)) * pixels >= room * (high - low)) ticks.push(tick);
        }
        return ticks;
      });
      return choices.find((ticks) => ticks.length >= 3) ?? choices[choices.length - 1];
    };
    return { place, splits, axis: { ...axis, range: [low, high], format: (at) => axis.format(Math.sinh(at) * unit) } };
  }

  /** @type {(values: number[]) => [number, number]} */
  const extentOf = (values) => [Math.min(...values), Math.max(...values)];

  function drawTimeline() {
    const spans = [...timeline.lag_ms, ...timeline.wait_ms, report.best_delay_ms].map((ms) => ms ?? 0);
    const positive = timeline.lag_ms.filter((ms) => ms > 0).sort((a, b) => a - b);
    const y = squashed((positive[positive.length >> 2] ?? 1) / 2, [0, Math.max(1, ...spans)],
      [tenfoldDurations, [0, ...Page.durationSteps]], 24, { format: format.duration });
    /** @type {(late: boolean) => (number | null)[]} */
    const rows = (late) => timeline.lag_ms.map((ms, at) => (timeline.is_late[at] === late ? y.place(ms) : null));
    /** @type {uPlot.Plugin["opts"]} */
    const opts = (_, { axes = [], series }) => {
      axes[1].splits = y.splits;
      series[0].value = "{YYYY}-{MM}-{DD} {HH}:{mm}:{ss}";
      series[1].alpha = 0.5;
      axes[0].space = 100;
    };
    Page.chart(
      byId("timeline"),
      {
        lines: [
          { label: "rows on time", colour: "muted", shape: "points", size: 3 },
          { label: "best fixed delay", colour: "amber", shape: "dashed" },
          { label: "adaptive watermark", colour: "blue", shape: "steps" },
          { label: "late rows", colour: "red", shape: "points", size: 5 },
        ],
        y: y.axis,
        height: 290,
        options: {
          plugins: [{ opts, hooks: {} }],
          tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1e3), "Etc/UTC"),
        },
      },
      [
        timeline.at_ms.map((ms) => ms / 1e3),
        rows(false),
        timeline.at_ms.map(() => y.place(report.best_delay_ms)),
        timeline.wait_ms.map((ms) => (ms === null ? null : y.place(ms))),
        rows(true),
      ],
    );
    const shown = timeline.at_ms.length;
    byId("timeline-caption").textContent =
      `How far each row trailed the newest, by ${report.has_arrivals ? "arrival" : "event time"} (UTC). ` +
      "A row above the watermark is late.";
    byId("timeline-note").textContent =
      (shown < report.rows ? `${format.count(shown)} of the rows are drawn, including the worst. ` : "") +
      "Drag to zoom, and double-click to go back.";
  }

  function drawCurve() {
    const x = squashed(1, extentOf(curve.map((point) => point.mean_wait_ms)),
      [tenfoldDurations, Page.durationSteps], 56, { format: format.duration, label: "mean wait" });
    const most = Math.max(report.late_rate, ...curve.map((point) => point.late_share));
    const y = squashed(0.5 / report.rows, [0, most], [tenfoldShares], 22, { format: format.percent, label: "late" });
    /** @type {Record<string, Line>} */
    const policies = {
      fixed: { label: "fixed delays", colour: "amber" },
      "k-slack": { label: "K-slack", colour: "violet", shape: "points", size: 9 },
      gaussian: { label: "Gaussian", colour: "teal", shape: "points", size: 9 },
      adaptive: { label: "adaptive", colour: "blue", shape: "points", size: 9 },
    };

    /** Each name takes the first corner of its point that is free, or goes without. @param {uPlot} plot */
    function nameThePoints({ ctx, bbox, valToPos }) {
      const [gap, height] = [7 * uPlot.pxRatio, 13 * uPlot.pxRatio];
      const points = curve.filter((point) => point.policy !== "fixed").map((point) => ({
        ...point,
        left: valToPos(x.place(point.mean_wait_ms), "x", true),
        top: valToPos(y.place(point.late_share), "y", true),
      }));
      const taken = points.map(({ left, top }) => [left - gap / 2, top - gap / 2, left + gap / 2, top + gap / 2]);
      ctx.save();
      ctx.font = `600 ${12 * uPlot.pxRatio}px ${Page.style("font")}`;
      Object.assign(ctx, { textAlign: "left", textBaseline: "top", strokeStyle: Page.style("card"), lineJoin: "round" });
      ctx.lineWidth = 4 * uPlot.pxRatio;
      ctx.setLineDash([]);
      for (const { label, policy, left, top } of points) {
        const { width } = ctx.measureText(label);
        const [before, middle, after] = [left - gap - width, left - width / 2, left + gap];
        const corners = [[after, top - height], [before, top], [after, top], [before, top - height],
          [middle, top + height], [middle, top - 2 * height]];
        const free = corners
          .map(([left, top]) => [left, top, left + width, top + height])
          .filter(([l, , r, b]) => l >= bbox.left && r <= ctx.canvas.width && b <= bbox.top + bbox.height)
          .find(([l, t, r, b]) => taken.every((box) => r <= box[0] || b <= box[1] || l >= box[2] || t >= box[3]));
        if (!free) continue;
        taken.push(free);
        ctx.fillStyle = Page.style(policies[policy].colour);
        ctx.strokeText(label, free[0], free[1]);
        ctx.fillText(label, free[0], free[1]);
      }
      ctx.restore();
    }

    /** @type {uPlot.Plugin["opts"]} */
    const opts = (_, { axes = [], series }) => {
      [axes[0].splits, axes[1].splits] = [x.splits, y.splits];
      series[1].spanGaps = true;
    };
    Page.chart(
      byId("curve"),
      {
        lines: [...Object.values(policies), { label: "allowed", colour: "muted", shape: "dashed", size: 1 }],
        x: x.axis,
        y: y.axis,
        height: 320,
        options: {
          plugins: [{ opts, hooks: { draw: nameThePoints } }],
          cursor: { y: false, drag: { x: false } },
        },
      },
      [
        curve.map((point) => x.place(point.mean_wait_ms)),
        ...Object.keys(policies).map((policy) => curve.map((point) => (point.policy === policy ? y.place(point.late_share) : null))),
        curve.map(() => y.place(report.late_rate)),
      ],
    );
  }

  /** @param {TuneTable} table */
  function tableOf({ header, rows }) {
    const made = Page.table(
      header.map((title, at) => (at > 0 ? `>${title}` : title)),
      rows.map(({ cells: [label, ...figures], remark }) => [element("span", label, element("small", remark)), ...figures]),
    );
    made.querySelectorAll("tbody tr").forEach((row, at) => row.classList.toggle("suggested", rows[at].remark === "suggested"));
    return made;
  }

  /** @type {(sentences: string[]) => HTMLElement[]} */
  const paragraphs = (sentences) => sentences.map((sentence) => element("p", sentence));

  document.title = `${report.input} · plimsoll tune`;
  byId("headline").append(account.headline);
  byId("notes").append(...paragraphs(account.notes));
  for (const [label, value, note] of report.figures) {
    byId("figures").append(element("div.figure", element("span", label), element("b", value), element("small", note)));
  }
  byId("figures").querySelectorAll("b")[2].classList.toggle("warn", report.is_over_rate);
  byId("policies").append(tableOf(account.policies));
  byId("legend").append(account.legend);
  byId("delays").append(tableOf(account.delays));
  if (account.keys.length > 0) byId("causes-title").append(" and devices");
  byId("causes").append(...paragraphs([...(account.bursts.length > 0 ? account.bursts : ["No rows came late in a burst."]), ...account.keys]));
  byId("advice").append(...account.advice.toReversed().flatMap(([sentence, sql]) => [element("p", sentence), element("pre", sql)]));
  drawTimeline();
  drawCurve();
})();
