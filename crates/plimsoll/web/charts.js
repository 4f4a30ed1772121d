// What plimsoll's pages share: building elements, wording numbers, and charts that follow the window's
// width and colours. It is a plain script, so that a page can hold it inline, after vendor/uPlot.iife.min.js.

/* exported Page */
"use strict";

/**
 * @typedef {"blue" | "teal" | "amber" | "red" | "violet" | "green" | "muted"} Colour One of page.css.
 *
 * @typedef {object} Line
 * @property {string} label
 * @property {Colour} colour
 * @property {"line" | "area" | "dashed" | "steps" | "points" | "bars"} [shape]
 * @property {number} [size] The width of a line, or of a point.
 *
 * @typedef {object} Axis
 * @property {(value: number) => string} [format] Without one, x is a time in seconds since 1970.
 * @property {string} [label]
 * @property {boolean} [log]
 * @property {uPlot.Scale.Range} [range] By default, y starts at 0.
 * @property {number[]} [steps] The distances between ticks to choose from.
 *
 * @typedef {object} ChartSpec
 * @property {Line[]} lines
 * @property {Axis} [x]
 * @property {Axis} y
 * @property {number} [height]
 * @property {Partial<uPlot.Options>} [options] These override what is set here.
 */

const Page = (() => {
  const digits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
  const compact = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, notation: "compact" });
  const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

  /** @type {(units: [number, string][]) => (value: number) => string} */
  const inUnits = (units) => (value) => {
    const [size, name] = units.findLast(([size]) => Math.abs(value) >= size * 0.9995) ?? units[0];
    return `${digits.format(value / size)}\u00a0${name}`;
  };

  const format = {
    /** @type {(value: number) => string} */
    count: (value) => whole.format(value),
    /** @type {(value: number) => string} */
    compact: (value) => compact.format(value),
    /** @type {(share: number) => string} */
    percent: (share) => `${digits.format(share * 100)}%`,
    /** Of milliseconds. */
    duration: inUnits([[1, "ms"], [1e3, "s"], [6e4, "min"], [3.6e6, "h"], [864e5, "d"], [315576e5, "yr"]]),
    bytes: inUnits([[1, "B"], [1e3, "kB"], [1e6, "MB"], [1e9, "GB"]]),
  };

  /** @type {(value: ?number, wording: (value: number) => string) => string} */
  const orDash = (value, wording) => (value == null ? "–" : wording(value));

  /** Round spans of time in milliseconds, as `steps` of an axis. */
  const durationSteps = [
    ...[1, 2, 5, 10, 20, 50, 100, 200, 500],
    ...[1e3, 6e4].flatMap((unit) => [1, 2, 5, 10, 15, 30].map((count) => count * unit)),
    ...[1, 2, 3, 6, 12].map((hours) => hours * 3.6e6),
    ...[1, 2, 5, 10, 30, 100, 365.25, 1826.25, 7305, 36525].map((days) => days * 864e5),
  ];

  /**
   * Strings become text, never markup.
   * @param {string} tag With any classes, as "td.number.bad".
   * @param {...(Node | string)} children
   */
  function element(tag, ...children) {
    const [name, ...classes] = tag.split(".");
    const made = document.createElement(name);
    made.classList.add(...classes.filter(Boolean));
    made.append(...children);
    return made;
  }

  /** @param {string} id */
  function byId(id) {
    const found = document.getElementById(id);
    if (!found) throw new Error(`the page has no #${id}`);
    return found;
  }

  /**
   * @param {string[]} headings One that starts with ">" is of a column of numbers.
   * @param {(Node | string)[][]} rows
   */
  function table(headings, rows) {
    /** @type {(tag: string, cells: (Node | string)[]) => HTMLElement} */
    const row = (tag, cells) =>
      element("tr", ...cells.map((cell, at) => element(headings[at].startsWith(">") ? `${tag}.number` : tag, cell)));
    const head = element("thead", row("th", headings.map((heading) => heading.replace(/^>/, ""))));
    return element("div.scrolls", element("table", head, element("tbody", ...rows.map((cells) => row("td", cells)))));
  }

  /** @param {string} name A variable of page.css, without its dashes. */
  function style(name) {
    return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
  }

  /**
   * Those with a gap on both sides, which a line does not show.
   * @type {(plot: uPlot, series: number) => number[] | null}
   */
  function lonePoints({ data }, series) {
    const values = data[series];
    const lone = [...values.keys()].filter((at) => values[at] != null && values[at - 1] == null && values[at + 1] == null);
    return lone.length > 0 ? lone : null;
  }

  /** @type {(line: Line, y: Axis) => uPlot.Series} */
  function series({ label, colour, shape = "line", size }, y) {
    const stroke = () => style(colour);
    const lone = { show: false, filter: lonePoints, size: 5, fill: stroke };
    /** @type {Record<typeof shape, uPlot.Series>} */
    const shapes = {
      line: { points: lone },
      area: { points: lone, fill: () => `${stroke()}1f` },
      dashed: { width: size ?? 1.5 },
      steps: { paths: uPlot.paths.stepped?.({ align: 1 }) },
      bars: { paths: uPlot.paths.bars?.({ size: [0.85] }), fill: stroke, width: 0 },
      points: { paths: () => null, points: { show: true, size: size ?? 4, width: 0, fill: stroke } },
    };
    /** @type {uPlot.Series.Value} */
    const value = (_, value) => (value == null ? "–" : (y.format ?? format.compact)(value));
    return { label, stroke, value, width: size ?? 2, points: { show: false }, ...shapes[shape] };
  }

  /**
   * uPlot takes a dash's length in the screen's pixels, whose ratio can change.
   * @type {(plot: uPlot, lines: Line[]) => void}
   */
  function dash(plot, lines) {
    lines.forEach(({ shape }, at) => {
      if (shape === "dashed") plot.series[at + 1].dash = [6 * uPlot.pxRatio, 5 * uPlot.pxRatio];
    });
  }

  /** @type {(plot: uPlot, lines: Line[]) => void} */
  function shapeTheLegend({ root }, lines) {
    root.querySelectorAll(".u-series:not(:first-child)").forEach((entry, at) => entry.classList.add(lines[at].shape ?? "line"));
  }

  /** The size is a whole number: uPlot scales only the digits before "px" by the screen's pixel ratio. */
  const axisFont = () => `12px ${style("font")}`;
  const ruler = new OffscreenCanvas(1, 1).getContext("2d");

  /**
   * Room for the widest label of a vertical axis. There is a least, so that charts line up.
   * @type {(plot: uPlot, labels: ?string[]) => number}
   */
  function roomForLabels(_, labels) {
    if (ruler) ruler.font = axisFont();
    return Math.max(58, ...(labels ?? []).map((label) => Math.ceil(ruler?.measureText(label).width ?? 0) + 8));
  }

  /** @type {(spec: Axis) => uPlot.Axis} */
  function axis({ format, label, steps }) {
    const font = axisFont();
    return {
      font,
      stroke: () => style("muted"),
      grid: { stroke: () => style("grid"), width: 1 },
      ticks: { show: false },
      ...(label && { label, labelFont: font, labelSize: 18 }),
      ...(steps && { incrs: steps }),
      ...(format && { values: (_, ticks) => ticks.map((tick) => (tick == null ? "" : format(tick))) }),
    };
  }

  /** @type {(spec: Axis) => uPlot.Scale} */
  const scale = ({ log, range }) => ({ ...(log && { distr: 3 }), ...(range && { range }) });

  /** @type {uPlot.Range.Function} */
  const fromZero = (_, __, most) => [0, most > 0 ? most * 1.1 : 1];

  /** Ticks on a 24-hour clock, in uPlot's notation, by the least seconds between them. */
  const clockTicks = [[86400, "{YYYY}-{MM}-{DD}"], [60, "{HH}:{mm}"], [1, "{HH}:{mm}:{ss}"], [0.001, "{mm}:{ss}.{fff}"]];

  /**
   * Draws a chart as wide as `parent`. Give it new data with `setData`.
   * @param {HTMLElement} parent
   * @param {ChartSpec} spec
   * @param {uPlot.AlignedData} data The values of x in rising order, then those of each line.
   */
  function chart(parent, { lines, x = {}, y, height = 180, options }, data) {
    const formatX = x.format;
    /** @type {uPlot.Series} */
    const across = {
      label: x.label ?? "at",
      value: formatX ? (_, value) => (value == null ? "–" : formatX(value)) : "{HH}:{mm}:{ss}",
    };
    const plot = new uPlot(
      {
        width: parent.clientWidth,
        height,
        padding: [8, 38, 0, 0],
        cursor: { y: false },
        scales: { x: { time: !formatX, ...scale(x) }, y: { ...(!y.log && { range: fromZero }), ...scale(y) } },
        axes: [
          { size: 26, space: 80, ...(!formatX && { values: clockTicks }), ...axis(x) },
          { size: roomForLabels, ...axis({ format: format.compact, ...y }) },
        ],
        series: [across, ...lines.map((line) => series(line, y))],
        hooks: { drawClear: [(plot) => dash(plot, lines)], ready: [(plot) => shapeTheLegend(plot, lines)] },
        ...options,
      },
      data,
      parent,
    );
    const resizes = new ResizeObserver(() => {
      if (parent.clientWidth > 0) plot.setSize({ width: parent.clientWidth, height });
    });
    resizes.observe(parent);
    const scheme = matchMedia("(prefers-color-scheme: dark)");
    scheme.onchange = () => {
      plot.redraw();
      parent.querySelectorAll(".u-series:not(:first-child) .u-marker").forEach((marker, at) => {
        if (marker instanceof HTMLElement) marker.style.borderColor = style(lines[at].colour);
      });
    };
    (plot.hooks.destroy ??= []).push(() => {
      resizes.disconnect();
      scheme.onchange = null;
    });
    return plot;
  }

  return { format, orDash, durationSteps, element, byId, table, style, chart };
})();
