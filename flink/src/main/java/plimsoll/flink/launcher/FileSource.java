package plimsoll.flink.launcher;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Iterator;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import org.apache.flink.api.common.eventtime.Watermark;
import org.apache.flink.api.connector.source.Boundedness;
import org.apache.flink.api.connector.source.ReaderOutput;
import org.apache.flink.api.connector.source.Source;
import org.apache.flink.api.connector.source.SourceReader;
import org.apache.flink.api.connector.source.SourceReaderContext;
import org.apache.flink.api.connector.source.SplitEnumerator;
import org.apache.flink.api.connector.source.SplitEnumeratorContext;
import org.apache.flink.core.io.InputStatus;
import org.apache.flink.core.io.SimpleVersionedSerializer;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;
import org.apache.flink.types.Row;

/**
 * Reads files in step with event time. Flink's source reads one after another in any order, which leaves an
 * older one late. Here each has its own watermark, and a reader takes its next row from the file with the lowest.
 */
final class FileSource implements Source<Row, FilePart, List<FilePart>> {
    private static final long serialVersionUID = 1L;

    private final ObjectNode table;

    FileSource(ObjectNode table) {
        this.table = table;
    }

    @Override
    public Boundedness getBoundedness() {
        return Boundedness.BOUNDED;
    }

    @Override
    public SourceReader<Row, FilePart> createReader(SourceReaderContext context) {
        return new Reader(table);
    }

    @Override
    public SplitEnumerator<FilePart, List<FilePart>> createEnumerator(SplitEnumeratorContext<FilePart> context) {
        return restoreEnumerator(context, parts(table.get("files")));
    }

    @Override
    public SplitEnumerator<FilePart, List<FilePart>> restoreEnumerator(
            SplitEnumeratorContext<FilePart> context, List<FilePart> undealt) {
        return new Dealer(context, undealt, Policies.learn(table));
    }

    private static List<FilePart> parts(JsonNode files) {
        List<FilePart> parts = new ArrayList<>();
        files.forEach(file -> parts.add(new FilePart(file)));
        return parts;
    }

    @Override
    public SimpleVersionedSerializer<FilePart> getSplitSerializer() {
        return new AsJson<>(part -> part.saved, FilePart::new);
    }

    @Override
    public SimpleVersionedSerializer<List<FilePart>> getEnumeratorCheckpointSerializer() {
        return new AsJson<>(
                parts -> Json.MAPPER.valueToTree(parts.stream().map(part -> part.saved).toArray()), FileSource::parts);
    }

    private static final class AsJson<T> implements SimpleVersionedSerializer<T> {
        private final Function<T, JsonNode> write;
        private final Function<JsonNode, T> read;

        AsJson(Function<T, JsonNode> write, Function<JsonNode, T> read) {
            this.write = write;
            this.read = read;
        }

        @Override
        public int getVersion() {
            return 1;
        }

        @Override
        public byte[] serialize(T value) throws IOException {
            return Json.MAPPER.writeValueAsBytes(write.apply(value));
        }

        @Override
        public T deserialize(int version, byte[] bytes) throws IOException {
            return read.apply(Json.MAPPER.readTree(bytes));
        }
    }

    /** Deals out all the files at the start, since one that waited would have no say in the watermark. */
    private static final class Dealer implements SplitEnumerator<FilePart, List<FilePart>> {
        private final SplitEnumeratorContext<FilePart> context;
        private final List<FilePart> undealt;
        /** Files that learn from one another must be read together. */
        private final boolean isToOneReader;

        Dealer(SplitEnumeratorContext<FilePart> context, List<FilePart> undealt, boolean isToOneReader) {
            this.context = context;
            this.isToOneReader = isToOneReader;
            this.undealt = new ArrayList<>(undealt);
        }

        @Override
        public void addReader(int reader) {
            for (Iterator<FilePart> parts = undealt.iterator(); parts.hasNext(); ) {
                FilePart part = parts.next();
                if (reader == (isToOneReader ? 0 : part.number() % context.currentParallelism())) {
                    context.assignSplit(part, reader);
                    parts.remove();
                }
            }
            context.signalNoMoreSplits(reader);
        }

        @Override
        public void addSplitsBack(List<FilePart> parts, int reader) {
            undealt.addAll(parts);
        }

        @Override
        public List<FilePart> snapshotState(long checkpoint) {
            return new ArrayList<>(undealt);
        }

        @Override
        public void start() {}

        @Override
        public void handleSplitRequest(int reader, String host) {}

        @Override
        public void close() {}
    }

    private static final class Reader implements SourceReader<Row, FilePart> {
        private final JsonNode table;
        private final List<FilePart> dealt = new ArrayList<>();
        private final CompletableFuture<Void> hasAllFiles = new CompletableFuture<>();
        /** Null until it has all its files. */
        private FileTurns turns;

        Reader(JsonNode table) {
            this.table = table;
        }

        @Override
        public InputStatus pollNext(ReaderOutput<Row> output) {
            if (turns == null) {
                return InputStatus.NOTHING_AVAILABLE;
            }
            boolean hasMore = turns.step(ms -> output.emitWatermark(new Watermark(Times.toFlink(ms))), output::collect);
            return hasMore ? InputStatus.MORE_AVAILABLE : InputStatus.END_OF_INPUT;
        }

        @Override
        public List<FilePart> snapshotState(long checkpoint) {
            return turns == null ? new ArrayList<>(dealt) : turns.snapshot();
        }

        @Override
        public CompletableFuture<Void> isAvailable() {
            return hasAllFiles;
        }

        @Override
        public void addSplits(List<FilePart> parts) {
            parts.forEach(part -> dealt.add(part.open(table)));
        }

        @Override
        public void notifyNoMoreSplits() {
            turns = new FileTurns(table, dealt);
            dealt.clear();
            hasAllFiles.complete(null);
        }

        /** A reader's files are always in step, so alignment need only pause the reader. */
        @Override
        public void pauseOrResumeSplits(Collection<String> paused, Collection<String> resumed) {}

        @Override
        public void start() {}

        @Override
        public void close() {}
    }
}
