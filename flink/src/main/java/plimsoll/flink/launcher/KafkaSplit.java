package plimsoll.flink.launcher;

import java.io.IOException;
import org.apache.flink.connector.kafka.source.split.KafkaPartitionSplit;
import org.apache.flink.connector.kafka.source.split.KafkaPartitionSplitSerializer;
import org.apache.flink.connector.kafka.source.split.KafkaPartitionSplitState;
import org.apache.flink.core.io.SimpleVersionedSerializer;
import org.apache.flink.core.memory.DataInputDeserializer;
import org.apache.flink.core.memory.DataOutputSerializer;
import org.apache.flink.kafka.shaded.org.apache.kafka.common.TopicPartition;

/** A place in a partition, with its topic's id. A topic that is deleted and made again has another. */
final class KafkaSplit extends KafkaPartitionSplit {
    static final String NO_ID = "";

    final String topicId;

    KafkaSplit(TopicPartition partition, long next, long bound, String topicId) {
        super(partition, next, bound);
        this.topicId = topicId;
    }

    static KafkaSplit of(KafkaPartitionSplit split) {
        if (split instanceof KafkaSplit) {
            return (KafkaSplit) split;
        }
        long bound = split.getStoppingOffset().orElse(NO_STOPPING_OFFSET);
        return new KafkaSplit(split.getTopicPartition(), split.getStartingOffset(), bound, NO_ID);
    }

    KafkaSplit at(long next) {
        return new KafkaSplit(getTopicPartition(), next, bound(), topicId);
    }

    /** Negative unless it is an offset. */
    long bound() {
        return getStoppingOffset().orElse(NO_STOPPING_OFFSET);
    }

    boolean hasEnded() {
        return bound() >= 0 && getStartingOffset() >= bound();
    }

    @Override
    public boolean equals(Object other) {
        return super.equals(other) && topicId.equals(of((KafkaPartitionSplit) other).topicId);
    }

    @Override
    public int hashCode() {
        return super.hashCode();
    }

    static final class State extends KafkaPartitionSplitState {
        private KafkaSplit place;

        State(KafkaSplit place) {
            super(place);
            this.place = place;
        }

        void moveTo(KafkaSplit place) {
            this.place = place;
            setCurrentOffset(place.getStartingOffset());
        }

        @Override
        public KafkaPartitionSplit toKafkaPartitionSplit() {
            return place.at(getCurrentOffset());
        }
    }

    /** Version 0 is the connector's own, which has no id. */
    static final class Serializer implements SimpleVersionedSerializer<KafkaPartitionSplit> {
        /** Far from the versions that the connector may come to have. */
        private static final int VERSION = 1000;

        @Override
        public int getVersion() {
            return VERSION;
        }

        @Override
        public byte[] serialize(KafkaPartitionSplit given) throws IOException {
            KafkaSplit split = of(given);
            DataOutputSerializer bytes = new DataOutputSerializer(64);
            bytes.writeUTF(split.getTopic());
            bytes.writeInt(split.getPartition());
            // The enumerator says "the earliest" only of a partition that is new, all of which is to be read.
            bytes.writeLong(split.getStartingOffset() == EARLIEST_OFFSET ? 0 : split.getStartingOffset());
            bytes.writeLong(split.bound());
            bytes.writeUTF(split.topicId);
            return bytes.getCopyOfBuffer();
        }

        @Override
        public KafkaPartitionSplit deserialize(int version, byte[] saved) throws IOException {
            if (version == 0) {
                return new KafkaPartitionSplitSerializer().deserialize(version, saved);
            }
            if (version != VERSION) {
                throw new IOException("a Kafka partition's state has format " + version + ", which is not known");
            }
            DataInputDeserializer bytes = new DataInputDeserializer(saved);
            TopicPartition partition = new TopicPartition(bytes.readUTF(), bytes.readInt());
            return new KafkaSplit(partition, bytes.readLong(), bytes.readLong(), bytes.readUTF());
        }
    }
}
