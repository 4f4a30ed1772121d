package plimsoll.flink.launcher;

import java.util.Optional;
import org.apache.flink.annotation.Internal;
import org.apache.flink.table.api.DataTypes;
import org.apache.flink.table.catalog.DataTypeFactory;
import org.apache.flink.table.functions.AggregateFunction;
import org.apache.flink.table.types.DataType;
import org.apache.flink.table.types.inference.CallContext;
import org.apache.flink.table.types.inference.TypeInference;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.utils.LogicalTypeUtils;
import org.apache.flink.table.types.utils.TypeConversions;
import org.apache.flink.types.Row;

/**
 * {@code FIRST_VALUE} and {@code LAST_VALUE}, given each row's number. Flink's own take no timestamps, and
 * cannot merge the panes of a hopping window.
 */
@Internal
public abstract class ByArrival extends AggregateFunction<Object, Row> {
    private static final long serialVersionUID = 1L;

    private final int sign;

    ByArrival(int sign) {
        this.sign = sign;
    }

    @Override
    public Row createAccumulator() {
        return new Row(2);
    }

    public void accumulate(Row kept, Long order, Object value) {
        Long best = kept.getFieldAs(0);
        if (value != null && (best == null || sign * order.compareTo(best) > 0)) {
            kept.setField(0, order);
            kept.setField(1, value);
        }
    }

    public void merge(Row kept, Iterable<Row> others) {
        others.forEach(other -> accumulate(kept, other.getFieldAs(0), other.getField(1)));
    }

    @Override
    public Object getValue(Row kept) {
        return kept.getField(1);
    }

    @Override
    @SuppressWarnings("deprecation")
    public TypeInference getTypeInference(DataTypeFactory types) {
        return TypeInference.newBuilder()
                .accumulatorTypeStrategy(call -> Optional.of(DataTypes.ROW(DataTypes.BIGINT(), valueType(call))))
                .outputTypeStrategy(call -> Optional.of(valueType(call)))
                .build();
    }

    private static DataType valueType(CallContext call) {
        LogicalType given = call.getArgumentDataTypes().get(1).getLogicalType();
        return TypeConversions.fromLogicalToDataType(LogicalTypeUtils.removeTimeAttributes(given)).nullable();
    }

    public static final class First extends ByArrival {
        private static final long serialVersionUID = 1L;

        public First() {
            super(-1);
        }
    }

    public static final class Last extends ByArrival {
        private static final long serialVersionUID = 1L;

        public Last() {
            super(1);
        }
    }
}
