package plimsoll.flink.launcher;

import java.io.File;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.util.Arrays;
import java.util.zip.CRC32;
import org.apache.flink.api.connector.source.SourceSplit;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;
import org.apache.flink.types.Row;

/** One file, and how far it has been read. It is read up to the length that it had when it was opened. */
final class FilePart implements SourceSplit {
    private static final int FIRST_BUFFER_BYTES = 1 << 15;
    private static final int MAX_RECORD_BYTES = 16 << 20;
    private static final int MAX_QUOTED_BYTES = 1 << 20;
    private static final int CHECKED_BYTES = 1 << 20;
    private static final int MALFORMED = -1;
    private static final int UNKNOWN = -2;

    /** Its name, path, length and layout, and the offset, line, watermark and checksum that it starts from. */
    final ObjectNode saved;
    private final String name;
    /** Of all the bytes before {@code offset}. */
    private final CRC32 checksum = new CRC32();
    private Decoder decoder;
    private Csv csv;
    private long length;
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
        long watermarkMs = watermarkMs();
        decoder = new Decoder(table, saved.get("layout"), name, "line");
        decoder.begin(null, watermarkMs);
        // If it has grown since the job began, its old end may lie within a record.
        length = Math.max(length, new File(saved.get("path").asText()).length());
        csv = table.get("format").has("delimiter") ? new Csv(table.get("format")) : null;
        for (long at = 0; at < offset; at += CHECKED_BYTES) {
            byte[] piece = new byte[(int) Math.min(CHECKED_BYTES, offset - at)];
            read(at, piece, 0);
            checksum.update(piece);
        }
        if (saved.path("checksum").asLong(checksum.getValue()) != checksum.getValue()) {
            throw Ledger.fatal(name + " has changed before line " + line + ", where the job is to go on; put it back as"
                    + " it was, or start again with a new state folder");
        }
        return this;
    }

    FilePart snapshot() {
        return new FilePart(saved.deepCopy().put("offset", offset).put("line", line).put("watermark", watermarkMs())
                .put("checksum", checksum.getValue()));
    }

    long watermarkMs() {
        return decoder == null ? saved.path("watermark").asLong(Long.MIN_VALUE) : decoder.watermarkMs();
    }

    int number() {
        return saved.get("number").asInt();
    }

    Decoder decoder() {
        return decoder;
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
            checksum.update(buffer, start, after - start);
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

    private void refill() {
        int kept = end - start;
        byte[] larger = new byte[(int) Math.min(Math.max(FIRST_BUFFER_BYTES, 2 * kept), length - offset)];
        System.arraycopy(buffer, start, larger, 0, kept);
        read(offset + kept, larger, kept);
        buffer = larger;
        start = 0;
        end = larger.length;
    }

    /** Fills {@code bytes} from {@code first} on. The file is opened each time, since a reader may have thousands. */
    private void read(long position, byte[] bytes, int first) {
        String path = saved.get("path").asText();
        try (RandomAccessFile file = new RandomAccessFile(path, "r")) {
            file.seek(position);
            file.readFully(bytes, first, bytes.length - first);
        } catch (IOException failure) {
            String cause = failure.getMessage() == null ? "it has become shorter" : failure.getMessage();
            throw Ledger.fatal("a TaskManager cannot read " + path + ": " + cause);
        }
    }
}
