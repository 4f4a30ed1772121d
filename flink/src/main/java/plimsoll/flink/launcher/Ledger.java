package plimsoll.flink.launcher;

import java.io.File;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.charset.StandardCharsets;
import org.apache.flink.api.common.serialization.Encoder;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.connector.file.sink.FileSink;
import org.apache.flink.core.fs.FSDataOutputStream;
import org.apache.flink.core.fs.Path;
import org.apache.flink.runtime.execution.SuppressRestartsException;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.DataStreamSink;
import org.apache.flink.streaming.api.functions.sink.filesystem.bucketassigners.BasePathBucketAssigner;
import org.apache.flink.streaming.api.functions.sink.filesystem.rollingpolicies.OnCheckpointRollingPolicy;
import org.apache.flink.util.FlinkException;
import org.apache.flink.util.OutputTag;

/**
 * What a job tells the client: rows set aside, rows to print, and counts. Each is a line, of a word and some
 * JSON, in files that are published at checkpoints. So each is told exactly once, attached or not.
 */
final class Ledger {
    static final OutputTag<String> ENTRIES = new OutputTag<>("ledger", Types.STRING);
    /** The first line of each file. */
    private static final String FORMAT = "format 1\n";

    private Ledger() {}

    static DataStreamSink<String> write(DataStream<String> entries, JsonNode job) {
        Path folder = Path.fromLocalFile(new File(job.get("folder").asText(), "ledger"));
        FileSink<String> files = FileSink.forRowFormat(folder, new Entries())
                .withBucketAssigner(new BasePathBucketAssigner<>())
                .withRollingPolicy(OnCheckpointRollingPolicy.build())
                .build();
        // A forward link to this one task would keep every other vertex from being rescaled.
        DataStreamSink<String> sink = entries.global().transform("Ledger", Types.STRING, new Auditor(job))
                .forceNonParallel().sinkTo(files).name("ledger").setParallelism(1);
        sink.getTransformation().setMaxParallelism(1);
        return sink;
    }

    /** A failure that no restart would mend. */
    static RuntimeException fatal(String message) {
        return new SuppressRestartsException(new FlinkException(message));
    }

    /** The start of an entry for a row that is set aside. */
    static ObjectNode place(String input, String unit, long position) {
        return Json.object().put("input", input).put("position", position).put(unit, position);
    }

    private static final class Entries implements Encoder<String> {
        private static final long serialVersionUID = 1L;

        @Override
        public void encode(String entry, OutputStream file) throws IOException {
            String head = ((FSDataOutputStream) file).getPos() == 0 ? FORMAT : "";
            file.write((head + entry + "\n").getBytes(StandardCharsets.UTF_8));
        }
    }
}
