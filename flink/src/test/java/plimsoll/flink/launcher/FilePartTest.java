package plimsoll.flink.launcher;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;
import org.apache.flink.types.Row;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class FilePartTest {
    private static final String FIRST = "11\n22\n33\n";

    @TempDir
    Path folder;

    private static ObjectNode json(String text) throws IOException {
        return (ObjectNode) Json.parse(text.replace('\'', '"'));
    }

    /** Reads a row, and gives those that a resume reads once the file has this text. */
    private List<Object> resumedWith(String text) throws IOException {
        ObjectNode table = json("{'table': 't', 'columns': [{'name': 'n', 'type': 'INT'}], 'format': {'name': 'csv',"
                + " 'delimiter': 44, 'quote': null, 'null_literal': null, 'escapes_formulas': true}}");
        Path path = Files.writeString(folder.resolve("t.csv"), FIRST);
        ObjectNode file = json("{'name': 't.csv', 'offset': 0, 'line': 1, 'layout': {'width': 1, 'places': {'n': 0}}}");
        FilePart part = new FilePart(file.put("path", path.toString()).put("length", FIRST.length())).open(table);
        part.next();
        Files.writeString(path, text);
        FilePart resumed = part.snapshot().open(table);
        List<Object> numbers = new ArrayList<>();
        for (Row row = resumed.next(); row != null; row = resumed.next()) {
            numbers.add(row.getField(0));
        }
        return numbers;
    }

    @Test
    void aResumeIsRefusedIfWhatWasReadHasChanged() {
        Throwable refusal = assertThrows(RuntimeException.class, () -> resumedWith("22\n33\n44\n"));
        String message = refusal.getCause().getMessage();
        assertTrue(message.startsWith("t.csv has changed before line 2"), message);
    }

    @Test
    void aFileThatHasGrownIsReadToItsNewEnd() throws IOException {
        assertEquals(List.of(2, 22, 33), resumedWith("11\n2\n22\n33\n"));
    }
}
