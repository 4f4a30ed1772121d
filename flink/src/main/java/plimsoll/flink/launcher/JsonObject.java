package plimsoll.flink.launcher;

import java.io.IOException;
import java.text.Normalizer;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.Map;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonParser;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonToken;

/** The text of each value in a JSON object. A field is matched to a column as a CSV header's name is. */
final class JsonObject {
    private final Map<String, String> members = new LinkedHashMap<>();
    private final Collection<String> columns;
    private final Collection<String> wanted;
    /** The loose spelling of each key that is no column's name. Null until a column is found missing. */
    private Map<String, String> strays;

    /** A field that could be several of the {@code wanted} columns is the first. */
    JsonObject(String text, Collection<String> columns, Collection<String> wanted) throws IOException {
        this.wanted = wanted;
        this.columns = columns;
        try (JsonParser parser = Json.MAPPER.createParser(text)) {
            if (parser.nextToken() != JsonToken.START_OBJECT) {
                throw new IOException("expected a JSON object");
            }
            while (parser.nextToken() != JsonToken.END_OBJECT) {
                String key = parser.currentName();
                parser.nextToken();
                members.put(key, cell(parser, text));
            }
            if (parser.nextToken() != null) {
                throw new IOException("trailing characters");
            }
        }
    }

    /** The value at which the parser stands, in the text that it reads. */
    static String cell(JsonParser parser, String whole) throws IOException {
        if (parser.currentToken().isScalarValue()) {
            return parser.currentToken() == JsonToken.VALUE_NULL ? null : parser.getText();
        }
        int start = (int) parser.currentTokenLocation().getCharOffset();
        return whole.substring(start, (int) parser.skipChildren().currentTokenLocation().getCharOffset() + 1);
    }

    boolean has(String column) throws BadRecord {
        return keyOf(column) != null;
    }

    String get(String column) throws BadRecord {
        return members.get(keyOf(column));
    }

    private String keyOf(String column) throws BadRecord {
        if (members.containsKey(column)) {
            return column;
        }
        if (strays == null) {
            strays = new LinkedHashMap<>();
            members.keySet().stream().filter(key -> !columns.contains(key))
                    .forEach(key -> strays.put(key, loosely(key)));
        }
        String loose = strays.isEmpty() ? "" : loosely(column);
        String found = null;
        for (Map.Entry<String, String> stray : strays.entrySet()) {
            if (!loose.isEmpty() && stray.getValue().equals(loose) && isFirstLike(column, loose)) {
                if (found != null) {
                    throw new BadRecord("both `" + found + "` and `" + stray.getKey() + "` could be `" + column + "`");
                }
                found = stray.getKey();
            }
        }
        return found;
    }

    private boolean isFirstLike(String column, String loose) {
        return wanted.stream().takeWhile(name -> !name.equals(column)).noneMatch(name -> loosely(name).equals(loose));
    }

    /** The name without its case, spaces and punctuation. */
    private static String loosely(String name) {
        StringBuilder loose = new StringBuilder();
        Normalizer.normalize(name, Normalizer.Form.NFKC).codePoints().map(Character::toLowerCase)
                .filter(letter -> Character.isAlphabetic(letter) || Character.isDigit(letter)
                        || Character.getType(letter) == Character.OTHER_NUMBER)
                .forEach(loose::appendCodePoint);
        return loose.toString();
    }
}
