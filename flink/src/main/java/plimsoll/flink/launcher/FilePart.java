package plimsoll.flink.launcher;

import java.io.IOException;
import java.io.RandomAccessFile;
import java.util.Arrays;
import org.apache.flink.api.connector.source.SourceSplit;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;
import org.apache.flink.types.Row;

/** One file, and how far it has been read. It is read up to the length that it had when the job began. */
final class FilePart implements SourceSplit {
    private static final int FIRST_BUFFER_BYTES = 1 << 15;
    private static final int MAX_RECORD_BYTES = 16 << 20;
    private static final int MAX_QUOTED_BYTES = 1 << 20;
    private static final int MALFORMED = -1;
    private static final int UNKNOWN = -2;

    /** Its name, path, length and layout, and the offset, line and watermark that it starts from. */
    final ObjectNode saved;
    private final String name;
    private final long length;
    private Decoder decoder;
    private Csv csv;
    private long offset;
    private long line;
    /** From {@code start} to {@code end}, it holds the bytes that follow {@code offset}. */
    private byte[] buffer = new byte[0];
    private int start;
    private int end;

    FilePart(JsonNode saved) {
        this.saved = (ObjectNode) saved;
        name = saved.get("name").asText();
        length = saved.get("length").asLong();
        offset = saved.get("offset").asLong();
        line = saved.get("line").asLong();
    }

    @Override
    public String splitId() {
        return name;
    }

    FilePart open(JsonNode table) {
        long watermarkMs = saved.path("watermark").asLong(Long.MIN_VALUE);
        decoder = new Decoder(table, saved.get("layout"), name, "line", watermarkMs, watermarkMs == Long.MIN_VALUE);
        csv = table.get("format").has("delimiter") ? new Csv(table.get("format")) : null;
        return this;
    }

    FilePart snapshot() {
        return new FilePart(saved.deepCopy().put("offset", offset).put("line", line).put("watermark", watermarkMs()));
    }

    long watermarkMs() {
        return decoder.watermarkMs();
    }

    /** Null at the end. */
    Row next() {
        while (offset < length) {
            int newline = recordEnd();
            boolean isTooLong = newline == UNKNOWN && end - start >= MAX_RECORD_BYTES;
            if (newline == UNKNOWN && !isTooLong) {
                refill();
                continue;
            }
            int after = isTooLong ? end : Math.min(newline + 1, end);
            int last = isTooLong ? end : newline > start && buffer[newline - 1] == '\r' ? newline - 1 : newline;
            byte[] record = Arrays.copyOfRange(buffer, start, last);
            long position = line;
            offset += after - start;
            for (; start < after; start++) {
                line += buffer[start] == '\n' ? 1 : 0;
            }
            if (!decoder.isBlank(record)) {
                String fault = isTooLong ? "this is a piece of a record that is longer than 16 MB" : null;
                return decoder.decode(record, position, fault, key -> null, Long.MIN_VALUE);
            }
        }
        return null;
    }

    private boolean holdsTheRest() {
        return offset + end - start >= length;
    }

    /** A newline ends a record unless it is in a well-formed quoted field, so a stray quote costs one line. */
    private int recordEnd() {
        boolean heedsQuotes = csv != null && csv.quote >= 0;
        for (int at = start; at < end; at++) {
            if (buffer[at] == '\n') {
                return at;
            }
            if (heedsQuotes && buffer[at] == csv.quote && (at == start || buffer[at - 1] == csv.delimiter)) {
                int closing = closingQuote(at);
                if (closing == UNKNOWN) {
                    return UNKNOWN;
                }
                heedsQuotes = closing != MALFORMED;
                at = Math.max(at, closing);
            }
        }
        return holdsTheRest() ? end : UNKNOWN;
    }

    private int closingQuote(int open) {
        for (int at = open + 1; at < Math.min(end, open + MAX_QUOTED_BYTES); at++) {
            if (buffer[at] != csv.quote) {
                continue;
            }
            if (at + 2 >= end && !holdsTheRest()) {
                return UNKNOWN;
            }
            int next = at + 1 < end ? buffer[at + 1] : '\n';
            if (next != csv.quote) {
                boolean endsLine = next == '\n' || next == '\r' && at + 2 < end && buffer[at + 2] == '\n';
                return endsLine || next == csv.delimiter ? at : MALFORMED;
            }
            at++;
        }
        return holdsTheRest() || end >= open + MAX_QUOTED_BYTES ? MALFORMED : UNKNOWN;
    }

    /** The file is opened each time, since a reader may take turns among thousands. */
    private void refill() {
        int kept = end - start;
        byte[] larger = new byte[(int) Math.min(Math.max(FIRST_BUFFER_BYTES, 2 * kept), length - offset)];
        System.arraycopy(buffer, start, larger, 0, kept);
        String path = saved.get("path").asText();
        try (RandomAccessFile file = new RandomAccessFile(path, "r")) {
            file.seek(offset + kept);
            file.readFully(larger, kept, larger.length - kept);
        } catch (IOException failure) {
            String cause = failure.getMessage() == null ? "it has become shorter" : failure.getMessage();
            throw Ledger.fatal("a TaskManager cannot read " + path + ": " + cause);
        }
        buffer = larger;
        start = 0;
        end = larger.length;
    }
}
