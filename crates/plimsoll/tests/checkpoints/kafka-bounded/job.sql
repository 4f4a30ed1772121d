-- Run with --exact --strict, and failed on the bad row.
CREATE TABLE seconds (
  s BIGINT, ts AS TO_TIMESTAMP_LTZ(s, 0), WATERMARK FOR ts AS ADAPTIVE_WATERMARK(ts)
) WITH (
  'connector' = 'kafka', 'topic' = 'kept-seconds', 'format' = 'csv',
  'properties.bootstrap.servers' = '${KAFKA_BROKER}', 'scan.bounded.mode' = 'latest-offset'
);

SELECT s FROM seconds ORDER BY ts;
