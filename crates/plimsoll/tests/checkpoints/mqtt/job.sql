-- Killed with messages 0 to 2 in its checkpoint, and 3 to 7 only in its journal.
SET 'execution.checkpointing.interval' = '1h';
CREATE TABLE t (n BIGINT, topic STRING METADATA VIRTUAL) WITH (
  'connector' = 'mqtt', 'url' = '${URL}', 'topic' = 'kept/+', 'format' = 'csv'
);
SELECT n, topic FROM t;
