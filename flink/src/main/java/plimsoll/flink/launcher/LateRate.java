package plimsoll.flink.launcher;

import java.io.IOException;
import java.io.Serializable;
import java.time.Instant;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;

/**
 * Reads the ledger, and fails a job whose adaptive watermark is no use for its input, by the embedded engine's
 * rule. A watermark never falls, so an input that runs backwards, or one whose wrong clocks were believed, would
 * lose nearly all of its rows.
 */
final class LateRate implements Serializable {
    private static final long serialVersionUID = 1L;
    /** Shares of late rows that no burst explains, and the least counts that are judged. */
    private static final double SHARE_AT_END = 0.25;
    private static final long LEAST_AT_END = 16;
    private static final double SHARE_ON_THE_WAY = 0.5;
    private static final long LEAST_ON_THE_WAY = 10_000;
    /** Nor is a job stopped within this many times the late rate that it asked for. */
    private static final double MAX_RATES = 5;

    /** Of the tables that are judged. */
    private final Map<String, Double> lateRates = new HashMap<>();
    private final List<JsonNode> falseLeaps = new ArrayList<>();
    private ObjectNode tables = Json.object();
    private long lateInJob;

    LateRate(JsonNode job) {
        for (JsonNode step : job.get("steps")) {
            JsonNode policy = step.path("event_time").path("policy");
            if (policy.path("max_wait_ms").asLong() == Long.MAX_VALUE) {
                lateRates.put(step.get("table").asText(), policy.get("late_rate").asDouble());
            }
        }
    }

    /** Returns false for an entry that is not for the client. */
    boolean read(String entry) throws IOException {
        if (entry.startsWith("leap ")) {
            falseLeaps.add(Json.parse(entry.substring("leap ".length())));
            return false;
        }
        if (entry.startsWith("late ")) {
            lateInJob++;
        } else if (entry.startsWith("counts ")) {
            add(Json.parse(entry.substring("counts ".length())));
        }
        return true;
    }

    private void add(JsonNode counts) {
        if (counts.has("table")) {
            JsonNode before = tables.path(counts.get("table").asText());
            long rows = counts.get("rows_in").asLong() - counts.get("rejected").asLong();
            tables.putObject(counts.get("table").asText()).put("rows", before.path("rows").asLong() + rows)
                    .put("behind", before.path("behind").asLong() + counts.get("behind").asLong());
        }
    }

    /** A row that is behind and loses nothing does no harm. */
    private long late(String table) {
        return Math.min(tables.path(table).path("behind").asLong(), lateInJob);
    }

    void check(boolean hasEnded) {
        for (JsonNode leap : falseLeaps) {
            String table = leap.get("table").asText();
            if (lateRates.containsKey(table) && 2 * late(table) > leap.get("behind").asLong()) {
                throw failure(table + ": a long run of rows with a wrong clock took the watermark from "
                        + Instant.ofEpochMilli(leap.get("from_ms").asLong()) + " to "
                        + Instant.ofEpochMilli(leap.get("to_ms").asLong()) + ", and the rows after them are late ("
                        + late(table) + " so far)");
            }
        }
        falseLeaps.clear();
        lateRates.forEach((table, lateRate) -> {
            long rows = tables.path(table).path("rows").asLong();
            double share = Math.max(hasEnded ? SHARE_AT_END : SHARE_ON_THE_WAY, MAX_RATES * lateRate);
            if (late(table) >= (hasEnded ? LEAST_AT_END : LEAST_ON_THE_WAY) && late(table) > share * rows) {
                throw failure(table + ": " + late(table) + " of " + rows + " rows are late, so they are not in the"
                        + " order in which they arrived; they may be newest first, or sorted by another column");
            }
        });
    }

    private static RuntimeException failure(String cause) {
        return Ledger.fatal(cause + ". If the input ends, --exact gives the whole answer, without --flink. Under a"
                + " ceiling on the wait ('scan.watermark.max-wait') the job goes on, whatever is late");
    }

    String snapshot() {
        return Json.object().put("late", lateInJob).set("tables", tables).toString();
    }

    void restore(String snapshot) throws IOException {
        JsonNode saved = Json.parse(snapshot);
        lateInJob = saved.get("late").asLong();
        tables = (ObjectNode) saved.get("tables");
    }
}
