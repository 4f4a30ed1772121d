package plimsoll.flink.launcher;

import java.io.Serializable;
import java.util.ArrayList;
import java.util.List;
import java.util.regex.Pattern;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;

/** A dialect of CSV: from a record to its fields, and back. */
final class Csv implements Serializable {
    private static final long serialVersionUID = 1L;
    /** A signed number and {@code @name} are none. Apostrophes before one do not count, so they too are read back. */
    private static final Pattern FORMULA =
            Pattern.compile("[' \\t\\n\\f\\r]*+(?:=|[+-][0-9.,eE]*+.|@[\\w.\\P{ASCII}]*+.)", Pattern.DOTALL);

    final char delimiter;
    /** -1 if there is none. */
    final int quote;
    private final String nullLiteral;
    private final boolean escapesFormulas;

    Csv(JsonNode format) {
        delimiter = (char) format.get("delimiter").asInt();
        quote = format.get("quote").isNull() ? -1 : format.get("quote").asInt();
        nullLiteral = format.get("null_literal").textValue();
        escapesFormulas = format.get("escapes_formulas").asBoolean();
    }

    /** A spreadsheet shows a string that follows an apostrophe, and does not run it. */
    String escaped(String string) {
        return escapesFormulas && FORMULA.matcher(string).lookingAt() ? "'" + string : string;
    }

    String unescaped(String field) {
        boolean isEscaped = escapesFormulas && field.startsWith("'") && FORMULA.matcher(field).lookingAt();
        return isEscaped ? field.substring(1) : field;
    }

    List<String> split(String record) throws BadRecord {
        List<String> fields = new ArrayList<>();
        for (int start = 0; start <= record.length(); ) {
            int end;
            if (start < record.length() && record.charAt(start) == quote) {
                end = afterQuoted(record, start);
                String one = String.valueOf((char) quote);
                fields.add(record.substring(start + 1, end - 1).replace(one + one, one));
            } else {
                end = record.indexOf(delimiter, start);
                end = end < 0 ? record.length() : end;
                String field = record.substring(start, end);
                fields.add(field.equals(nullLiteral) ? null : field);
            }
            start = end + 1;
        }
        return fields;
    }

    private int afterQuoted(String record, int open) throws BadRecord {
        int after = record.indexOf(quote, open + 1) + 1;
        while (after > 0 && after < record.length() && record.charAt(after) == quote) {
            after = record.indexOf(quote, after + 1) + 1;
        }
        if (after == 0 || after < record.length() && record.charAt(after) != delimiter) {
            throw new BadRecord("a quoted field is not closed, or has text after its closing quote");
        }
        return after;
    }

    String join(String[] cells) {
        StringBuilder line = new StringBuilder();
        for (String cell : cells) {
            if (cell == null) {
                line.append(nullLiteral == null ? "" : nullLiteral);
            } else if (quote >= 0 && (cell.equals(nullLiteral) || cell.chars().anyMatch(this::needsQuotes))) {
                String one = String.valueOf((char) quote);
                line.append(one).append(cell.replace(one, one + one)).append(one);
            } else {
                line.append(cell);
            }
            line.append(delimiter);
        }
        return line.substring(0, Math.max(line.length() - 1, 0));
    }

    private boolean needsQuotes(int letter) {
        return letter == delimiter || letter == quote || letter == '\n' || letter == '\r';
    }
}
