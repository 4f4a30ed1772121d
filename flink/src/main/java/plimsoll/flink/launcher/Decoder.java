package plimsoll.flink.launcher;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonProcessingException;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ArrayNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.types.Row;
import org.apache.flink.util.StringUtils;
import plimsoll.flink.Leap;
import plimsoll.flink.PartitionWatermark;

/**
 * Turns one partition's records into rows, and keeps its watermark. After the table's own columns, a row has
 * where it was read, the watermark before and after it, its text, and its ledger entry if it is rejected.
 */
final class Decoder {
    private static final String[][] HIDDEN = {
        {"$input", "STRING"}, {"$position", "BIGINT"}, {"$text", "STRING"}, {"$watermark", "BIGINT"},
        {"$reject", "STRING"}, {"$watermark_after", "BIGINT"},
    };
    private static final long FIRST_MS = -62_167_219_200_000L;
    private static final long LAST_MS = 253_402_300_799_999L;

    /** What Kafka knows of a message beside its value. */
    interface Metadata {
        String get(String key);
    }

    private final String table;
    private final String input;
    private final String unit;
    private final Column[] columns;
    private final Set<String> storedNames = new HashSet<>();
    private final List<String> wantedNames = new ArrayList<>();
    private final Csv csv;
    private final int width;
    private final boolean hasHeader;
    private final boolean requiresFields;
    /** These are null if the table has no watermark. */
    private final Clock time;
    private final Clock arrival;
    private PartitionWatermark policy;
    private final int timeColumn;
    private long watermarkMs = Long.MIN_VALUE;

    /** {@code layout} has the number of fields in a CSV record, and the place of each column that is used. */
    Decoder(JsonNode table, JsonNode layout, String input, String unit) {
        this.table = table.get("table").asText();
        this.input = input;
        this.unit = unit;
        RowType type = Json.rowType(table.get("columns"));
        columns = IntStream.range(0, type.getFieldCount())
                .mapToObj(index -> new Column(table.get("columns").get(index), type.getTypeAt(index), layout))
                .toArray(Column[]::new);
        table.path("stored").forEach(name -> storedNames.add(name.asText()));
        Arrays.stream(columns).filter(column -> column.place >= 0).forEach(column -> wantedNames.add(column.name));
        JsonNode format = table.get("format");
        csv = format.get("name").asText().equals("csv") ? new Csv(format) : null;
        width = layout.get("width").asInt();
        hasHeader = layout.path("has_header").asBoolean();
        requiresFields = format.path("requires_fields").asBoolean();
        JsonNode eventTime = table.path("event_time");
        time = eventTime.has("clock") ? new Clock(eventTime.get("clock")) : null;
        arrival = eventTime.hasNonNull("arrival") ? new Clock(eventTime.get("arrival")) : null;
        timeColumn = type.getFieldIndex(eventTime.path("name").asText());
    }

    /** Comes before the first record. The policy is null if the table has no watermark. */
    void begin(PartitionWatermark policy, long watermarkMs) {
        this.policy = policy;
        this.watermarkMs = watermarkMs;
    }

    PartitionWatermark policy() {
        return policy;
    }

    static RowType rowType(JsonNode table) {
        ArrayNode columns = table.get("columns").deepCopy();
        Arrays.stream(HIDDEN).forEach(hidden -> columns.addObject().put("name", hidden[0]).put("type", hidden[1]));
        return Json.rowType(columns);
    }

    static long watermarkAfter(Row row) {
        return row.<Long>getFieldAs(row.getArity() - 1);
    }

    long watermarkMs() {
        return watermarkMs;
    }

    /**
     * Whether a file's line is no record. Where a record is a single field, a blank line is one with that field
     * empty. Delimiters alone are a spreadsheet's blank row below a header, and elsewhere a row of NULLs.
     */
    boolean isBlank(byte[] line) {
        if (csv != null && width == 1) {
            return false;
        }
        if (csv != null && !hasHeader && (csv.delimiter == ' ' || csv.delimiter == '\t')) {
            return line.length == 0;
        }
        char filler = csv != null && hasHeader ? csv.delimiter : ' ';
        for (byte letter : line) {
            if (letter != ' ' && letter != '\t' && letter != filler) {
                return false;
            }
        }
        return true;
    }

    /** {@code fault} is null, or a reason to reject the record that its reader has found. */
    Row decode(byte[] record, long position, String fault, Metadata metadata, long appendedMs) {
        Row row = new Row(columns.length + HIDDEN.length);
        String text = new String(record, StandardCharsets.UTF_8);
        boolean isUtf8 = text.indexOf('\uFFFD') < 0 || Arrays.equals(text.getBytes(StandardCharsets.UTF_8), record);
        row.setField(columns.length, input);
        row.setField(columns.length + 1, position);
        row.setField(columns.length + 2, text);
        row.setField(columns.length + 3, watermarkMs);
        try {
            if (fault != null || !isUtf8 && csv == null) {
                throw new BadRecord(fault == null ? "the record is not valid UTF-8" : fault);
            }
            fill(row, text, isUtf8, metadata);
            if (policy != null) {
                observe(row, appendedMs);
            }
        } catch (BadRecord bad) {
            ObjectNode entry = Ledger.place(input, unit, position).put("reason", bad.getMessage()).put("text", text);
            if (!isUtf8) {
                entry.put("bytes_hex", StringUtils.byteToHexString(record));
            }
            row.setField(columns.length + 4, entry.toString());
        }
        row.setField(columns.length + 5, watermarkMs);
        return row;
    }

    /** A row that stands for no record: it has no text, and carries an entry for the ledger. */
    Row notice(String kind, Object json) {
        Row row = new Row(columns.length + HIDDEN.length);
        row.setField(columns.length + 4, kind + " " + json);
        row.setField(columns.length + 5, watermarkMs);
        return row;
    }

    /** Follows each record. */
    void tellOfFalseLeap(Consumer<Row> rows) {
        Leap leap = policy == null ? null : policy.falseLeap();
        if (leap != null) {
            rows.accept(notice("leap", Json.object().put("table", table).put("from_ms", leap.fromMs)
                    .put("to_ms", leap.toMs).put("behind", leap.rowsBehind())));
        }
    }

    private void fill(Row row, String text, boolean isUtf8, Metadata metadata) throws BadRecord {
        List<String> fields = csv == null ? null : csv.split(text);
        if (fields != null && fields.size() != width) {
            throw new BadRecord("expected " + width + " fields, found " + fields.size());
        }
        JsonObject members = csv == null ? members(text) : null;
        for (int index = 0; index < columns.length; index++) {
            Column column = columns[index];
            String cell;
            if (column.metadata != null) {
                cell = metadata.get(column.metadata);
            } else if (column.place < 0) {
                continue;
            } else if (members != null && requiresFields && !members.has(column.name)) {
                throw new BadRecord("the field `" + column.name + "` is missing");
            } else {
                cell = members == null ? fields.get(column.place) : members.get(column.name);
            }
            if (!isUtf8 && cell != null && cell.indexOf('\uFFFD') >= 0) {
                throw new BadRecord("column `" + column.name + "`: '" + cell + "' is not valid UTF-8");
            }
            Object value = Cells.read(cell, column.type, column.name);
            if (csv != null && column.metadata == null && value instanceof String) {
                value = csv.unescaped(cell);
            }
            if (value == null && column.isRequired) {
                throw new BadRecord("column `" + column.name + "` is declared NOT NULL, and is empty");
            }
            row.setField(index, value);
        }
    }

    private JsonObject members(String text) throws BadRecord {
        try {
            return new JsonObject(text, storedNames, wantedNames);
        } catch (JsonProcessingException bad) {
            throw new BadRecord("bad JSON: " + bad.getOriginalMessage().split(" \\(start marker|\n", 2)[0]);
        } catch (IOException bad) {
            throw new BadRecord("bad JSON: " + bad.getMessage());
        }
    }

    private void observe(Row row, long appendedMs) throws BadRecord {
        Long timeMs = time.read(row);
        if (timeMs == null || timeMs < FIRST_MS || timeMs > LAST_MS) {
            String fault =
                    timeMs == null ? " is empty ('' or NULL)" : ", " + timeMs + " ms, is outside the years 0 to 9999";
            throw new BadRecord("column `" + columns[timeColumn].name + "`: the event time" + fault);
        }
        if (row.getField(timeColumn) == null) {
            row.setField(timeColumn, Times.as(Instant.ofEpochMilli(timeMs), columns[timeColumn].type));
        }
        Long arrivalMs = arrival == null ? Long.valueOf(appendedMs) : arrival.read(row);
        watermarkMs = Math.max(watermarkMs, policy.observe(timeMs, arrivalMs == null ? Long.MIN_VALUE : arrivalMs));
    }

    private static final class Column {
        final String name;
        final LogicalType type;
        final String metadata;
        /** -1 if the job does not use it, in which case it is not parsed. */
        final int place;
        final boolean isRequired;

        Column(JsonNode column, LogicalType type, JsonNode layout) {
            this.type = type;
            name = column.get("name").asText();
            metadata = column.path("metadata").textValue();
            place = layout.get("places").path(name).asInt(-1);
            isRequired = column.path("is_required").asBoolean();
        }
    }

    /** A time in a row: a column or a field within one, which is a timestamp or a number of some unit. */
    private static final class Clock {
        private final int[] path;
        private final long msPerUnit;

        Clock(JsonNode clock) {
            path = Json.integers(clock.get("path"));
            msPerUnit = clock.get("ms_per_unit").asLong();
        }

        Long read(Row row) {
            Object value = row;
            for (int index = 0; index < path.length && value != null; index++) {
                value = ((Row) value).getField(path[index]);
            }
            try {
                if (value instanceof Number) {
                    return Math.multiplyExact(((Number) value).longValue(), msPerUnit);
                }
                return value == null ? null : Times.millis(value);
            } catch (ArithmeticException tooLarge) {
                return null;
            }
        }
    }
}
