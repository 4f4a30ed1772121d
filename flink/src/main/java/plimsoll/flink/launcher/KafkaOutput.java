package plimsoll.flink.launcher;

import java.nio.charset.StandardCharsets;
import java.util.Collection;
import java.util.List;
import java.util.Properties;
import org.apache.flink.api.connector.sink2.Committer;
import org.apache.flink.api.connector.sink2.CommitterInitContext;
import org.apache.flink.api.connector.sink2.WriterInitContext;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaCommittable;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.sink.KafkaWriterState;
import org.apache.flink.connector.kafka.sink.TwoPhaseCommittingStatefulSink;
import org.apache.flink.core.io.SimpleVersionedSerializer;
import org.apache.flink.kafka.shaded.org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;
import org.apache.flink.streaming.api.connector.sink2.CommittableMessage;
import org.apache.flink.streaming.api.connector.sink2.SupportsPostCommitTopology;
import org.apache.flink.streaming.api.datastream.DataStream;

/** The connector's sink, which here makes no topic and passes over no lost transaction. Its state is the same. */
final class KafkaOutput
        implements TwoPhaseCommittingStatefulSink<Tuple2<String, String>, KafkaWriterState, KafkaCommittable>,
                SupportsPostCommitTopology<KafkaCommittable> {
    private static final long serialVersionUID = 1L;
    /** The most that a broker allows by default. */
    private static final String TRANSACTION_TIMEOUT_MS = "900000";

    private final ObjectNode table;
    private final String folder;
    private final Lease lease;
    private final String idPrefix;
    private final boolean isExact;

    KafkaOutput(ObjectNode table, JsonNode job) {
        this.table = table;
        folder = job.get("folder").asText();
        lease = new Lease(job);
        idPrefix = table.get("id_prefix").asText() + "-" + job.get("run").asText() + "-" + table.get("number");
        isExact = table.path("is_exactly_once").asBoolean(true);
    }

    private KafkaSink<Tuple2<String, String>> sink(boolean hasTransactions) {
        Properties properties = Brokers.properties(table);
        properties.putIfAbsent("transaction.timeout.ms", TRANSACTION_TIMEOUT_MS);
        return KafkaSink.<Tuple2<String, String>>builder()
                .setKafkaProducerConfig(properties)
                .setRecordSerializer(
                        new Records(table.get("topic").asText(), table.has("key"), table.get("partitioner").asText()))
                .setDeliveryGuarantee(
                        hasTransactions ? DeliveryGuarantee.EXACTLY_ONCE : DeliveryGuarantee.AT_LEAST_ONCE)
                .setTransactionalIdPrefix(idPrefix)
                .build();
    }

    @Override
    public PrecommittingStatefulSinkWriter<Tuple2<String, String>, KafkaWriterState, KafkaCommittable> createWriter(
            WriterInitContext context) {
        return restoreWriter(context, List.of());
    }

    @Override
    public PrecommittingStatefulSinkWriter<Tuple2<String, String>, KafkaWriterState, KafkaCommittable> restoreWriter(
            WriterInitContext context, Collection<KafkaWriterState> state) {
        // A new writer aborts the run's open transactions, which may be another job's by now.
        lease.require();
        // Java's producer has the broker make any topic that it asks about.
        try (Brokers brokers = new Brokers(table)) {
            new Topics(table).requireIn(brokers);
        }
        return sink(isExact).restoreWriter(context, state);
    }

    /** A checkpoint may hold transactions even if the job makes no more of them. */
    @Override
    public Committer<KafkaCommittable> createCommitter(CommitterInitContext context) {
        return new KafkaCommits(sink(true).createCommitter(context), table, folder, context);
    }

    @Override
    public SimpleVersionedSerializer<KafkaCommittable> getCommittableSerializer() {
        return sink(isExact).getCommittableSerializer();
    }

    @Override
    public SimpleVersionedSerializer<KafkaWriterState> getWriterStateSerializer() {
        return sink(isExact).getWriterStateSerializer();
    }

    @Override
    public void addPostCommitTopology(DataStream<CommittableMessage<KafkaCommittable>> committed) {
        sink(isExact).addPostCommitTopology(committed);
    }

    private static final class Records implements KafkaRecordSerializationSchema<Tuple2<String, String>> {
        private static final long serialVersionUID = 1L;

        private final String topic;
        private final boolean hasKey;
        private final String partitioner;
        private long sent;

        Records(String topic, boolean hasKey, String partitioner) {
            this.topic = topic;
            this.hasKey = hasKey;
            this.partitioner = partitioner;
        }

        @Override
        public ProducerRecord<byte[], byte[]> serialize(
                Tuple2<String, String> line, KafkaSinkContext context, Long timestamp) {
            Integer partition = hasKey && partitioner.equals("default") ? null : Integer.valueOf(0);
            if (partitioner.equals("round-robin")) {
                partition = (int) (sent++ % context.getPartitionsForTopic(topic).length);
            }
            byte[] key = hasKey ? line.f0.getBytes(StandardCharsets.UTF_8) : null;
            return new ProducerRecord<>(topic, partition, key, line.f1.getBytes(StandardCharsets.UTF_8));
        }
    }
}
