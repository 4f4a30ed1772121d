package plimsoll.flink.launcher;

import org.apache.flink.kafka.shaded.org.apache.kafka.clients.consumer.ConsumerRecord;

/** A partition's new place. It goes among the messages, so that it is saved only once those before it have left. */
final class KafkaMove extends ConsumerRecord<byte[], byte[]> {
    final KafkaSplit place;
    /** Whether it is elsewhere than reading had come to. */
    final boolean isJump;
    /** Null if nothing was lost. */
    final String warning;

    KafkaMove(KafkaSplit place, boolean isJump, String warning) {
        super(place.getTopic(), place.getPartition(), place.getStartingOffset(), null, null);
        this.place = place;
        this.isJump = isJump;
        this.warning = warning;
    }
}
