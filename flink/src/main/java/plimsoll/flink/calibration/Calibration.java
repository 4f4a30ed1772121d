package plimsoll.flink.calibration;

import org.apache.flink.annotation.Internal;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.RestartStrategyOptions;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/**
 * The job behind {@code plimsoll model measure}: it sends one batch after another through a stateless operator,
 * and leaves the nanoseconds that each took in the accumulators {@code batch-0}, {@code batch-1} and so on.
 */
@Internal
public final class Calibration {
    /** The last rows of a batch wait this long in a buffer, which counts towards its time. */
    private static final long BUFFER_TIMEOUT_MS = 2;
    private static final String ENDS = "ends";

    private Calibration() {}

    /** The arguments are the replicas, batches, rows in a batch, Fibonacci number and microseconds of wait. */
    public static void main(String[] args) throws Exception {
        if (args.length != 5) {
            throw new IllegalArgumentException("expected REPLICAS BATCHES ROWS FIBONACCI WAIT_MICROSECONDS");
        }
        int replicas = Integer.parseInt(args[0]);
        long batches = Long.parseLong(args[1]);
        long rows = Long.parseLong(args[2]);

        Configuration config = new Configuration();
        config.set(RestartStrategyOptions.RESTART_STRATEGY, "none");
        StreamExecutionEnvironment env = StreamExecutionEnvironment.getExecutionEnvironment(config);
        env.getCheckpointConfig().disableCheckpointing();
        env.setBufferTimeout(BUFFER_TIMEOUT_MS).setParallelism(1);

        DataStream<Long> source = env.fromSequence(0, batches - 1).name("batches");
        DataStream<Long> feeder = source.flatMap(new Stopwatch.Start(rows)).name("start");
        DataStream<Long> timer = feeder.rebalance()
                .map(new Work(replicas, Integer.parseInt(args[3]), Long.parseLong(args[4]) * 1000))
                .name("work")
                .setParallelism(replicas)
                .rebalance()
                .flatMap(new Stopwatch.Stop(rows))
                .name("stop");
        // Both ends run in one process, so that one clock times a batch.
        source.getTransformation().setCoLocationGroupKey(ENDS);
        feeder.getTransformation().setCoLocationGroupKey(ENDS);
        timer.getTransformation().setCoLocationGroupKey(ENDS);
        env.executeAsync("plimsoll calibration on " + replicas);
    }
}
