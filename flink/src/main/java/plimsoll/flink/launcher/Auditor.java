package plimsoll.flink.launcher;

import java.io.IOException;
import java.util.List;
import org.apache.flink.api.common.state.ListState;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.runtime.state.StateInitializationContext;
import org.apache.flink.runtime.state.StateSnapshotContext;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.BoundedOneInput;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;

/**
 * Precedes the ledger's files. Every checkpoint passes through it, so it can end a job before more is published:
 * one that has lost its lease, or most of its rows.
 */
final class Auditor extends AbstractStreamOperator<String>
        implements OneInputStreamOperator<String, String>, BoundedOneInput {
    private static final long serialVersionUID = 1L;

    private final Lease lease;
    private final LateRate lateRate;
    private transient ListState<String> saved;

    Auditor(JsonNode job) {
        lease = new Lease(job);
        lateRate = new LateRate(job);
    }

    @Override
    public void processElement(StreamRecord<String> entry) throws IOException {
        if (lateRate.read(entry.getValue())) {
            output.collect(entry);
        }
    }

    @Override
    public void prepareSnapshotPreBarrier(long checkpoint) {
        lease.require();
        lateRate.check(false);
    }

    /** Says that the input has ended, which a cluster that has forgotten the job no longer can. */
    @Override
    public void endInput() {
        lateRate.check(true);
        output.collect(new StreamRecord<>("end {}"));
    }

    @Override
    public void initializeState(StateInitializationContext context) throws Exception {
        saved = context.getOperatorStateStore().getListState(new ListStateDescriptor<>("counts", Types.STRING));
        for (String counts : saved.get()) {
            lateRate.restore(counts);
        }
    }

    @Override
    public void snapshotState(StateSnapshotContext context) throws Exception {
        saved.update(List.of(lateRate.snapshot()));
    }
}
