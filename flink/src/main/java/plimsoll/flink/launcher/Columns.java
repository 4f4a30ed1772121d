package plimsoll.flink.launcher;

import java.io.Serializable;
import java.util.Arrays;
import java.util.List;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.types.Row;

/** A query's columns. Those that the launcher or the translation has added go no further. */
final class Columns implements Serializable {
    private static final long serialVersionUID = 1L;
    private static final Pattern ADDED =
            Pattern.compile("\\$(input|position|text|watermark|reject|watermark_after|key\\d+)");

    final RowType type;
    /** Where a row was read, or -1 if it was derived. */
    final int input;
    final int position;
    final int watermark;
    final int text;
    private final int[] visible;

    Columns(RowType type) {
        this.type = type;
        List<String> names = type.getFieldNames();
        visible = IntStream.range(0, names.size()).filter(index -> !ADDED.matcher(names.get(index)).matches())
                .toArray();
        input = names.indexOf("$input");
        position = names.indexOf("$position");
        watermark = names.indexOf("$watermark");
        text = names.indexOf("$text");
    }

    /** The index of a column that is given by its name, or by its place among the visible ones. */
    int find(JsonNode column) {
        return column.isTextual() ? type.getFieldIndex(column.asText()) : visible[column.asInt()];
    }

    RowType visibleType() {
        return new RowType(Arrays.stream(visible).mapToObj(type.getFields()::get).collect(Collectors.toList()));
    }

    Row visible(Row row, int spare) {
        Row shown = new Row(visible.length + spare);
        for (int index = 0; index < visible.length; index++) {
            shown.setField(index, row.getField(visible[index]));
        }
        return shown;
    }

    /** The ledger's entry for a row that an operator sets aside. */
    ObjectNode aside(Row row, String operator, String reason) {
        if (input < 0) {
            String json = Text.json(visible(row, 0), visibleType(), true);
            return Json.object().put("operator", operator).put("reason", reason).put("text", json);
        }
        String name = row.getFieldAs(input);
        return Ledger.place(name, name.matches(".* partition \\d+") ? "offset" : "line", row.<Long>getFieldAs(position))
                .put("operator", operator).put("reason", reason).put("text", row.<String>getFieldAs(text));
    }
}
