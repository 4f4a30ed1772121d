-- Stopped after its first three rows, resumed with 'properties.max.request.size' = '1000', and failed on a
-- longer row. So each sink has sent three rows, and holds two unsent ones.
CREATE TABLE passes (car STRING, n BIGINT) WITH (
  'connector' = 'kafka', 'topic' = 'kept-passes', 'format' = 'csv',
  'properties.bootstrap.servers' = '${KAFKA_BROKER}'
);

CREATE TABLE copies (car STRING, n BIGINT) WITH (
  'connector' = 'kafka', 'topic' = 'kept-copies', 'format' = 'csv',
  'properties.bootstrap.servers' = '${KAFKA_BROKER}'
);

CREATE TABLE totals (car STRING, n BIGINT, PRIMARY KEY (car) NOT ENFORCED) WITH (
  'connector' = 'upsert-kafka', 'topic' = 'kept-totals', 'key.format' = 'csv', 'value.format' = 'csv',
  'properties.bootstrap.servers' = '${KAFKA_BROKER}'
);

EXECUTE STATEMENT SET BEGIN
  INSERT INTO copies SELECT car, n FROM passes;
  INSERT INTO totals SELECT car, SUM(n) FROM passes GROUP BY car;
END;
