package plimsoll.flink.launcher;

import java.io.IOException;
import java.nio.file.DirectoryStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.FileTime;
import java.util.ArrayDeque;
import java.util.Collection;
import java.util.Deque;
import java.util.List;
import org.apache.flink.api.connector.sink2.Committer;
import org.apache.flink.api.connector.sink2.CommitterInitContext;
import org.apache.flink.connector.kafka.sink.KafkaCommittable;
import org.apache.flink.kafka.shaded.org.apache.kafka.clients.admin.TransactionDescription;
import org.apache.flink.kafka.shaded.org.apache.kafka.clients.admin.TransactionState;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;

/**
 * Commits a checkpoint's transactions, and fails for good if Kafka has aborted one. The connector only logs that,
 * since it cannot tell it from one that was committed before a restart. Here each commit is noted in the state
 * folder, and Kafka is asked about a transaction that has no note.
 */
@SuppressWarnings("try")
final class KafkaCommits implements Committer<KafkaCommittable> {
    /** A checkpoint holds the transactions of the last one or two. */
    private static final int NOTED_CHECKPOINTS = 8;

    private final Committer<KafkaCommittable> committer;
    private final JsonNode table;
    private final Path folder;
    /** The file with which the user gives up the lost rows of the checkpoint that was restored. */
    private final Path waiver;
    private final Deque<FileTime> noteTimes = new ArrayDeque<>();

    KafkaCommits(Committer<KafkaCommittable> committer, JsonNode table, String state, CommitterInitContext context) {
        this.committer = committer;
        this.table = table;
        folder = Path.of(state, "committed");
        waiver = Path.of(state, "accept-loss-" + context.getRestoredCheckpointId().orElse(0));
    }

    @Override
    public void commit(Collection<CommitRequest<KafkaCommittable>> requests) throws IOException, InterruptedException {
        FileTime noted = null;
        for (CommitRequest<KafkaCommittable> request : requests) {
            KafkaCommittable transaction = request.getCommittable();
            Path note = folder.resolve(
                    table.get("number") + "-" + transaction.getProducerId() + "-" + transaction.getEpoch());
            if (Files.exists(note) || commit(request)) {
                Files.createDirectories(folder);
                noted = Files.getLastModifiedTime(Files.write(note, new byte[0]));
            }
        }
        if (noted != null) {
            noteTimes.add(noted);
        }
        if (noteTimes.size() > NOTED_CHECKPOINTS) {
            removeNotesBefore(noteTimes.remove());
        }
    }

    /** Those of other tasks and earlier jobs too, since all share their checkpoints. */
    private void removeNotesBefore(FileTime time) throws IOException {
        try (DirectoryStream<Path> notes = Files.newDirectoryStream(folder)) {
            for (Path note : notes) {
                if (note.toFile().lastModified() < time.toMillis()) {
                    Files.deleteIfExists(note);
                }
            }
        }
    }

    /** Returns false if Flink is to try again. */
    private boolean commit(CommitRequest<KafkaCommittable> request) throws IOException, InterruptedException {
        Attempt attempt = new Attempt(request);
        committer.commit(List.of(attempt));
        if (attempt.failure != null) {
            requireCommitted(request.getCommittable(), attempt.failure);
        }
        return !attempt.isPutOff;
    }

    private void requireCommitted(KafkaCommittable transaction, Throwable failure) throws IOException {
        TransactionDescription known;
        try (Brokers brokers = new Brokers(table)) {
            known = brokers.transaction(transaction.getTransactionalId());
        }
        // The end of a transaction may raise its producer's epoch by one.
        boolean isSame = known != null && known.producerId() == transaction.getProducerId()
                && known.producerEpoch() <= transaction.getEpoch() + 1;
        TransactionState state = isSame ? known.state() : TransactionState.UNKNOWN;
        if (state == TransactionState.ONGOING) {
            throw new IOException("cannot commit transaction " + transaction.getTransactionalId(), failure);
        }
        boolean isCommitted = state == TransactionState.PREPARE_COMMIT || state == TransactionState.COMPLETE_COMMIT;
        if (isCommitted || Files.exists(waiver)) {
            return;
        }
        throw Ledger.fatal("the rows of the last checkpoint " + (known == null ? "may be" : "are")
                + " missing from topic " + table.get("topic").asText() + ": Kafka has "
                + (known == null ? "forgotten" : "aborted") + " their transaction, " + transaction.getTransactionalId()
                + ", as it does when a job stays down for longer than 'properties.transaction.timeout.ms'. To write"
                + " every row, start again with a new state folder and topic. To go on without those rows, make the"
                + " empty file " + waiver);
    }

    @Override
    public void close() throws Exception {
        committer.close();
    }

    /** Keeps a failure from Flink, which would pass over it or restart for ever. */
    private static final class Attempt implements CommitRequest<KafkaCommittable> {
        private final CommitRequest<KafkaCommittable> request;
        private Throwable failure;
        private boolean isPutOff;

        Attempt(CommitRequest<KafkaCommittable> request) {
            this.request = request;
        }

        @Override
        public KafkaCommittable getCommittable() {
            return request.getCommittable();
        }

        @Override
        public int getNumberOfRetries() {
            return request.getNumberOfRetries();
        }

        @Override
        public void signalFailedWithKnownReason(Throwable failure) {
            this.failure = failure;
        }

        @Override
        public void signalFailedWithUnknownReason(Throwable failure) {
            this.failure = failure;
        }

        @Override
        public void retryLater() {
            updateAndRetryLater(getCommittable());
        }

        @Override
        public void updateAndRetryLater(KafkaCommittable transaction) {
            isPutOff = true;
            request.updateAndRetryLater(transaction);
        }

        @Override
        public void signalAlreadyCommitted() {
            request.signalAlreadyCommitted();
        }
    }
}
