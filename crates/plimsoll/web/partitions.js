// The live page's card for each table: its watermark, its lag, and some of its partitions.

/* global Page, Patch */
/* exported partitionCards */
"use strict";

/**
 * @typedef {object} Partition
 * @property {string} name
 * @property {string} state
 * @property {?string} continues
 * @property {number} rows
 * @property {number} behind
 * @property {?number} wait_ms
 * @property {?number} watermark_ms
 * @property {?number} lag_rows
 *
 * @typedef {object} Table
 * @property {string} name
 * @property {string} policy
 * @property {?number} late_rate
 * @property {number} rows
 * @property {number} behind
 * @property {number} far_ahead
 * @property {?number} wait_ms
 * @property {?number} watermark_ms
 * @property {?number} lag_ms
 * @property {?string} held_back_by
 * @property {{key: string, lag_ms: number, is_awaited: boolean}[]} lagging_keys
 * @property {string} why
 * @property {number} partition_count
 * @property {Record<string, number>} states
 * @property {Partition[]} partitions
 *
 * @typedef {{table: string, rows: number, partition_count: number, partitions: [string, number][]}} Lag
 */

const partitionCards = (() => {
  const { element, format, orDash } = Page;
  const { compare } = new Intl.Collator("en", { numeric: true });
  /** @type {Record<string, string>} */
  const TONES = { active: "good", silent: "warn", unreadable: "bad" };

  /** @type {(ms: number) => string} */
  const instant = (ms) => new Date(ms).toISOString().replace("T", " ").replace("Z", " UTC");

  /**
   * In the order of their names, so that a row stays where it is.
   * @type {(headings: string[], rows: [string, (Node | string)[]][]) => HTMLElement}
   */
  function partitionTable(headings, rows) {
    const sorted = rows.toSorted(([a], [b]) => compare(a, b));
    const made = Page.table(headings, sorted.map(([, cells]) => cells));
    made.querySelector("tbody")?.querySelectorAll("tr").forEach((row, at) => Patch.keyed(sorted[at][0], row));
    return made;
  }

  /** @type {(table: Table, hasEnded: boolean) => HTMLElement} */
  function watermarkCard(table, hasEnded) {
    const { name, watermark_ms, held_back_by, why, partitions, partition_count, states, far_ahead } = table;
    const hasLag = partitions.some((partition) => partition.lag_rows != null);
    const lead = (/** @type {?number} */ ms) => (ms == null || watermark_ms == null ? null : ms - watermark_ms);
    /** @type {(partition: Partition) => (Node | string)[]} */
    const cells = (partition) => [
      element(
        partition.name === held_back_by ? "span.holds" : "span",
        partition.name,
        ...(partition.continues == null ? [] : [element("small", `with those from ${partition.continues}`)]),
      ),
      element(`span.${TONES[partition.state] ?? "muted"}`, partition.state),
      // A file's counts go to the one that continues it.
      ...[partition.rows, partition.behind].map((count) => (partition.rows > 0 ? format.count(count) : "–")),
      orDash(partition.wait_ms, format.duration),
      orDash(["idle", "ended"].includes(partition.state) ? null : lead(partition.watermark_ms), format.duration),
      ...(hasLag ? [orDash(partition.lag_rows, format.count)] : []),
    ];
    const headings = ["partition", "state", ">rows", ">behind", ">wait", ">ahead by", ...(hasLag ? [">lag"] : [])];
    const holder = held_back_by == null ? [] : ["Held back by ", element("b.holder", held_back_by), ". "];
    const census = Object.entries(states).map(([state, count]) => `${format.count(count)} ${state}`).join(", ");
    const keys = table.lagging_keys.map(({ key, lag_ms, is_awaited }) => `${key} (${format.duration(lag_ms)}${is_awaited ? ", awaited" : ""})`);
    const notes = [
      keys.length > 0 && `The keys furthest behind: ${keys.join(", ")}.`,
      partition_count > partitions.length && `These are ${partitions.length} of ${format.count(partition_count)}: ${census}.`,
      far_ahead > 0 && `Rows stamped far ahead, which did not move the watermark: ${format.count(far_ahead)}.`,
    ].filter(Boolean);
    const time = watermark_ms != null ? instant(watermark_ms) : hasEnded ? "" : "none yet";
    return element(
      "section.card.watermark",
      element("h2", `Watermark of ${name}`, element("small", time)),
      ...(hasEnded ? [] : [Patch.keyed("why", element("p.why", ...holder, why))]),
      ...(partitions.length > 0 ? [partitionTable(headings, partitions.map((one) => [one.name, cells(one)]))] : []),
      ...(notes.length > 0 ? [element("p.muted", notes.join(" "))] : []),
    );
  }

  /** @param {Lag} lag */
  function lagCard({ table, rows, partitions, partition_count }) {
    const note = `These are the ${partitions.length} with most lag, of ${format.count(partition_count)}.`;
    return element(
      "section.card",
      element("h2", `Lag of ${table}`, element("small", `${format.count(rows)} in all`)),
      partitionTable(["partition", ">rows to be read"], partitions.map(([name, rows]) => [name, [name, format.count(rows)]])),
      ...(partition_count > partitions.length ? [element("p.muted", note)] : []),
    );
  }

  /** @type {(tables: Table[], lags: Lag[], hasEnded: boolean) => HTMLElement[]} */
  return (tables, lags, hasEnded) => [
    ...tables.map((table) => watermarkCard(table, hasEnded)),
    ...lags.filter((lag) => tables.every((table) => table.name !== lag.table)).map(lagCard),
  ];
})();
