package plimsoll.flink.launcher;

import java.io.IOException;
import java.lang.reflect.Array;
import java.math.BigDecimal;
import java.math.RoundingMode;
import java.time.DateTimeException;
import java.time.Instant;
import java.time.LocalDate;
import java.time.LocalTime;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.regex.Pattern;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonParser;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonToken;
import org.apache.flink.table.types.logical.ArrayType;
import org.apache.flink.table.types.logical.DecimalType;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.LogicalTypeRoot;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.table.types.utils.TypeConversions;
import org.apache.flink.types.Row;

/** Reads values from text, as leniently as the embedded engine does. */
final class Cells {
    private static final Pattern FLOAT = Pattern.compile("[+-]?(?:\\d+\\.?\\d*|\\.\\d+)(?:[eE][+-]?\\d+)?");
    private static final Pattern NOT_FINITE = Pattern.compile("(?i)[+-]?(?:nan|inf|infinity)");
    private static final List<String> TRUE = List.of("true", "t", "yes", "y", "1");
    private static final List<String> FALSE = List.of("false", "f", "no", "n", "0");
    private static final int SHOWN_LETTERS = 60;

    private Cells() {}

    /** A blank cell is NULL, except in a string, and spaces around a value are ignored. */
    static Object read(String cell, LogicalType type, String column) throws BadRecord {
        if (cell == null || type.is(LogicalTypeRoot.VARCHAR)) {
            return cell;
        }
        String text = cell.trim();
        if (text.isEmpty()) {
            return null;
        }
        Object value;
        try {
            value = parse(text, type, column);
        } catch (NumberFormatException | ArithmeticException | DateTimeException | IOException bad) {
            value = null;
        }
        if (value == null) {
            String shown = text.length() > SHOWN_LETTERS ? text.substring(0, SHOWN_LETTERS) + "..." : text;
            throw new BadRecord("column `" + column + "`: '" + shown + "' is not " + expected(type));
        }
        return value;
    }

    private static Object parse(String text, LogicalType type, String column) throws BadRecord, IOException {
        switch (type.getTypeRoot()) {
            case BOOLEAN:
                String word = text.toLowerCase(Locale.ROOT);
                return TRUE.contains(word) || FALSE.contains(word) ? TRUE.contains(word) : null;
            case TINYINT:
                return Byte.valueOf(whole(text));
            case SMALLINT:
                return Short.valueOf(whole(text));
            case INTEGER:
                return Integer.valueOf(whole(text));
            case BIGINT:
                return Long.valueOf(whole(text));
            case FLOAT:
                return Float.valueOf(floating(text));
            case DOUBLE:
                return Double.valueOf(floating(text));
            case DECIMAL:
                return decimal(new BigDecimal(text), (DecimalType) type);
            case DATE:
                return LocalDate.parse(text);
            case TIME_WITHOUT_TIME_ZONE:
                return LocalTime.parse(text);
            case ROW:
                return row(text, (RowType) type, column);
            case ARRAY:
                return array(text, ((ArrayType) type).getElementType(), column);
            default:
                Instant moment = Times.parse(text);
                return moment == null ? null : Times.as(moment, type);
        }
    }

    /** Exporters that know only floats write whole numbers as {@code 12.0}. */
    private static String whole(String text) {
        return text.endsWith(".0") ? text.substring(0, text.length() - 2) : text;
    }

    /** Java would also take {@code 1f} and hexadecimal, and would not take {@code inf}. */
    private static String floating(String text) {
        if (FLOAT.matcher(text).matches()) {
            return text;
        }
        if (!NOT_FINITE.matcher(text).matches()) {
            throw new NumberFormatException();
        }
        return text.toLowerCase(Locale.ROOT).endsWith("nan") ? "NaN" : text.startsWith("-") ? "-Infinity" : "Infinity";
    }

    private static BigDecimal decimal(BigDecimal number, DecimalType type) {
        // Scaling a number with a huge exponent would take for ever.
        if (Math.abs((long) number.scale()) > 1000) {
            return null;
        }
        BigDecimal scaled = number.setScale(type.getScale(), RoundingMode.HALF_UP);
        return scaled.precision() <= type.getPrecision() ? scaled : null;
    }

    private static Row row(String text, RowType type, String column) throws BadRecord, IOException {
        JsonObject members = new JsonObject(text, type.getFieldNames(), type.getFieldNames());
        Row row = new Row(type.getFieldCount());
        for (int index = 0; index < row.getArity(); index++) {
            RowType.RowField field = type.getFields().get(index);
            row.setField(index, read(members.get(field.getName()), field.getType(), column + "." + field.getName()));
        }
        return row;
    }

    private static Object array(String text, LogicalType element, String column) throws BadRecord, IOException {
        List<Object> values = new ArrayList<>();
        try (JsonParser parser = Json.MAPPER.createParser(text)) {
            if (parser.nextToken() != JsonToken.START_ARRAY) {
                return null;
            }
            while (parser.nextToken() != JsonToken.END_ARRAY) {
                values.add(read(JsonObject.cell(parser, text), element, column));
            }
        }
        Class<?> kind = TypeConversions.fromLogicalToDataType(element).getConversionClass();
        return values.toArray((Object[]) Array.newInstance(kind, 0));
    }

    private static String expected(LogicalType type) {
        switch (type.getTypeRoot()) {
            case INTEGER:
                return "an INT";
            case ROW:
                return "an object";
            case ARRAY:
                return "an array";
            case DATE:
                return "a DATE (YYYY-MM-DD)";
            case TIME_WITHOUT_TIME_ZONE:
                return "a TIME (HH:MM:SS)";
            case TIMESTAMP_WITHOUT_TIME_ZONE:
            case TIMESTAMP_WITH_LOCAL_TIME_ZONE:
                return "a time (ISO 8601, or seconds to nanoseconds since 1970)";
            default:
                return "a " + type.asSummaryString();
        }
    }
}
