// The job graph: a row for each region, and the edges in lanes beside them, as a history of commits is drawn.
// Unlike boxes in layers, that fits a long job into a narrow window.

/* global Page, Patch */
/* exported drawGraph */
"use strict";

/**
 * @typedef {object} Region
 * @property {string[][]} pipelines
 * @property {string} kind
 * @property {number[]} inputs
 * @property {number} replicas
 * @property {?number} busy
 * @property {?number} rows_per_second
 */

const drawGraph = (() => {
  const { element, format } = Page;
  const LANE_PX = 12;
  const WIDEST_GUTTER_PX = 72;
  const BEND_PX = 18;
  const NEARLY_FULL = 0.85;

  /**
   * A region keeps its lane until the last region that reads it.
   * @param {Region[]} regions
   */
  function lanesOf(regions) {
    /** @type {number[]} */
    const takenUntil = [];
    return regions.map((_, index) => {
      const free = takenUntil.findIndex((until) => until <= index);
      const lane = free < 0 ? takenUntil.length : free;
      takenUntil[lane] = regions.findLastIndex((reader) => reader.inputs.includes(index));
      return lane;
    });
  }

  /** @type {(tag: string, attributes: Record<string, string | number>) => SVGElement} */
  function shape(tag, attributes) {
    const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
    return made;
  }

  /** @param {Region} region */
  function row({ pipelines, kind, replicas, busy, rows_per_second }) {
    const chips = pipelines.map((operators) => element("span.pipeline", operators.join(" › ")));
    const bar = element((busy ?? 0) >= NEARLY_FULL ? "div.bar.warn" : "div.bar");
    bar.style.setProperty("--share", `${100 * (busy ?? 0)}%`);
    return element(
      `div.region.${kind}`,
      element("div.pipelines", ...chips),
      element(replicas > 1 ? "b.replicas" : "span.replicas.muted", String(replicas)),
      element("span", rows_per_second == null ? "–" : format.compact(Math.round(rows_per_second))),
      element("div.busy", bar, element("span", busy == null ? "–" : `${Math.round(100 * busy)}%`)),
    );
  }

  /** @type {(parent: HTMLElement, regions: Region[]) => void} */
  return (parent, regions) => {
    const lanes = lanesOf(regions);
    const laneCount = Math.max(0, ...lanes) + 1;
    const laneWidth = Math.min(LANE_PX, WIDEST_GUTTER_PX / laneCount);
    const headings = ["region, by pipeline", "replicas", "rows/s", "busy"].map((text) => element("span", text));
    const kinds = [...new Set(regions.map((region) => region.kind))].map((kind) => element(`span.${kind}`, kind));
    parent.style.setProperty("--gutter", `${laneCount * laneWidth + 8}px`);
    const legend = kinds.length > 1 ? [element("p.kinds", ...kinds)] : [];
    Patch.children(parent, regions.length > 0
      ? [element("div.region.muted", ...headings), ...regions.map(row), ...legend]
      : [element("p.muted", "It is shown once the job runs.")]);

    const rows = [...parent.querySelectorAll(".region")].slice(1).filter((row) => row instanceof HTMLElement);
    const places = rows.map((row, at) => ({ x: 5 + lanes[at] * laneWidth, y: row.offsetTop + row.offsetHeight / 2 }));
    const edges = regions.flatMap(({ inputs }, at) =>
      inputs.map((input) => {
        const [from, to] = [places[input], places[at]];
        const [bend, middle] = [to.y - BEND_PX, to.y - BEND_PX / 2];
        return `M${from.x},${from.y} V${bend} C${from.x},${middle} ${to.x},${middle} ${to.x},${to.y}`;
      }),
    );
    const drawing = shape("svg", { width: 1, height: 1, "aria-hidden": "true" });
    const dots = places.map(({ x, y }, at) => shape("circle", { cx: x, cy: y, r: 5, class: regions[at].kind }));
    drawing.append(shape("path", { d: edges.join(" ") }), ...dots);
    parent.append(drawing);
  };
})();
