package plimsoll.flink.launcher;

import java.io.IOException;
import java.time.Instant;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.types.Row;

/** Follows a source: counts its records, and sets aside those that could not be read. */
final class Intake extends Accountable<Row> {
    private static final long serialVersionUID = 1L;

    private final String table;
    private final Lease lease;
    private final boolean isStrict;
    private final boolean dropsBehind;
    private final Columns columns;
    private final int time;
    private final int text;
    private final int reject;
    private long rows;
    private long rejected;
    private long behind;
    private long watermarkMs = Long.MIN_VALUE;

    Intake(ObjectNode table, Lease lease, boolean isStrict) {
        this.table = table.get("table").asText();
        this.lease = lease;
        this.isStrict = isStrict;
        dropsBehind = table.get("drops_behind").asBoolean();
        columns = new Columns(Decoder.rowType(table));
        time = table.has("event_time") ? columns.find(table.get("event_time").get("name")) : -1;
        text = columns.type.getFieldIndex("$text");
        reject = columns.type.getFieldIndex("$reject");
    }

    @Override
    public void open() {
        lease.requireShared("a TaskManager");
        lease.require();
    }

    @Override
    public void processElement(StreamRecord<Row> record) throws IOException {
        Row row = record.getValue();
        String entry = row.getFieldAs(reject);
        if (row.getField(text) == null) {
            output.collect(Ledger.ENTRIES, new StreamRecord<>(entry));
            return;
        }
        rows++;
        if (entry != null) {
            if (isStrict) {
                JsonNode fault = Json.parse(entry);
                throw Ledger.fatal("stopped at the first rejected row: " + fault.get("input").asText()
                        + (fault.has("line") ? ", line " : ", offset ") + fault.get("position") + ": "
                        + fault.get("reason").asText());
            }
            rejected++;
            tell("rejected", entry);
            return;
        }
        if (time >= 0) {
            long timeMs = Times.millis(row.getField(time));
            watermarkMs = row.<Long>getFieldAs(columns.watermark);
            if (timeMs < watermarkMs) {
                behind++;
                if (dropsBehind) {
                    tell("late", columns.aside(row, table, "its time is " + Instant.ofEpochMilli(timeMs)
                            + ", which is behind the watermark, " + Instant.ofEpochMilli(watermarkMs)));
                    return;
                }
            }
        }
        output.collect(record);
    }

    @Override
    ObjectNode takeCounts() {
        if (rows == 0) {
            return null;
        }
        ObjectNode counts =
                Json.object().put("table", table).put("rows_in", rows).put("rejected", rejected).put("behind", behind);
        rows = 0;
        rejected = 0;
        behind = 0;
        return watermarkMs == Long.MIN_VALUE ? counts : counts.put("watermark_ms", watermarkMs);
    }
}
