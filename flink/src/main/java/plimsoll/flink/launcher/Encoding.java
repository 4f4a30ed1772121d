package plimsoll.flink.launcher;

import java.io.Serializable;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.stream.Collectors;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.types.Row;

/** Writes some of a row's columns as CSV, as JSON or as a partition's folder, as the embedded engine does. */
final class Encoding implements Serializable {
    private static final long serialVersionUID = 1L;

    private final int[] columns;
    private final RowType type;
    private final String format;
    private final Csv csv;
    private final boolean isIso;

    Encoding(JsonNode encoding, RowType all) {
        columns = Json.integers(encoding.get("columns"));
        type = new RowType(Arrays.stream(columns).mapToObj(all.getFields()::get).collect(Collectors.toList()));
        format = encoding.get("format").get("name").asText();
        csv = format.equals("csv") ? new Csv(encoding.get("format")) : null;
        isIso = encoding.get("format").path("is_iso").asBoolean();
    }

    String encode(Row whole) {
        Row row = Row.project(whole, columns);
        if (format.equals("json")) {
            return Text.json(row, type, isIso);
        }
        String[] cells = new String[columns.length];
        for (int index = 0; index < cells.length; index++) {
            Object value = row.getField(index);
            cells[index] = value == null ? null : Text.of(value, type.getTypeAt(index), isIso);
            if (csv != null && value instanceof String) {
                cells[index] = csv.escaped(cells[index]);
            }
        }
        return csv == null ? folder(cells) : csv.join(cells);
    }

    private String folder(String[] cells) {
        List<String> parts = new ArrayList<>();
        for (int index = 0; index < cells.length; index++) {
            boolean isEmpty = cells[index] == null || cells[index].isEmpty();
            parts.add(escaped(type.getFieldNames().get(index)) + "="
                    + (isEmpty ? "__DEFAULT_PARTITION__" : escaped(cells[index])));
        }
        return String.join("/", parts);
    }

    /** With these escaped, a value cannot leave its folder. */
    private static String escaped(String text) {
        StringBuilder safe = new StringBuilder();
        for (char letter : text.toCharArray()) {
            boolean isUnsafe = letter < ' ' || letter == 127 || "\"#%'*/:=?\\{}[]^".indexOf(letter) >= 0;
            safe.append(isUnsafe ? String.format("%%%02X", (int) letter) : letter);
        }
        return safe.toString();
    }
}
