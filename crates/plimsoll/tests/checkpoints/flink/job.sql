-- Each kind of operator that the launcher builds. The test makes the topic's rows and long.csv.
SET 'execution.checkpointing.interval' = '500 ms';

CREATE TABLE events (k INT, n INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '4' SECOND) WITH (
  'connector' = 'kafka', 'topic' = '${EVENTS}', 'properties.bootstrap.servers' = '${KAFKA}', 'format' = 'csv',
  'scan.bounded.mode' = '${BOUND}', 'scan.watermark.idle-timeout' = '0 s'
);
CREATE TABLE long_file (k INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
WITH ('connector' = 'filesystem', 'path' = 'long.csv', 'format' = 'csv');
CREATE TABLE rates (k INT, rate INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts, PRIMARY KEY (k) NOT ENFORCED)
WITH ('connector' = 'filesystem', 'path' = 'rates.csv', 'format' = 'csv');

CREATE TABLE facts (k INT, kind STRING, a BIGINT, b BIGINT)
WITH ('connector' = 'filesystem', 'path' = 'facts', 'format' = 'csv');
CREATE TABLE sums (k INT, total INT)
WITH ('connector' = 'kafka', 'topic' = '${SUMS}', 'properties.bootstrap.servers' = '${KAFKA}', 'format' = 'csv');

CREATE VIEW ordered AS SELECT * FROM events ORDER BY ts;

INSERT INTO sums SELECT k, SUM(n)
FROM TABLE(TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '20' SECOND)) GROUP BY window_start, window_end, k;

INSERT INTO facts SELECT k, 'hop', FIRST_VALUE(n), LAST_VALUE(n)
FROM TABLE(HOP(TABLE ordered, DESCRIPTOR(ts), INTERVAL '10' SECOND, INTERVAL '20' SECOND))
GROUP BY window_start, window_end, k;

INSERT INTO facts SELECT k, 'cumulate', COUNT(DISTINCT n), MAX(n)
FROM TABLE(CUMULATE(TABLE events, DESCRIPTOR(ts), INTERVAL '10' SECOND, INTERVAL '40' SECOND))
GROUP BY window_start, window_end, k;

INSERT INTO facts SELECT k, 'file', COUNT(*), 0
FROM TABLE(TUMBLE(TABLE long_file, DESCRIPTOR(ts), INTERVAL '1' HOUR)) GROUP BY window_start, window_end, k;

INSERT INTO facts SELECT k, 'session', MIN(n), COUNT(*) FROM events GROUP BY k, SESSION(ts, INTERVAL '5' SECOND);

INSERT INTO facts SELECT k, 'frame', n, SUM(n) OVER (PARTITION BY k ORDER BY ts ROWS 2 PRECEDING) FROM events;

INSERT INTO facts SELECT k, 'running', n, SUM(n) OVER (PARTITION BY k ORDER BY ts) FROM events;

INSERT INTO facts SELECT k, 'first', n, 0
FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY ts) AS place FROM events) WHERE place = 1;

INSERT INTO facts SELECT k, 'top', n, place FROM (
  SELECT k, n, ROW_NUMBER() OVER (PARTITION BY window_start, window_end, k ORDER BY n) AS place
  FROM TABLE(TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '20' SECOND))
) WHERE place <= 2;

INSERT INTO facts SELECT a.k, 'interval', a.n, b.n FROM events a JOIN events b
ON a.k = b.k AND b.ts > a.ts AND b.ts <= a.ts + INTERVAL '6' SECOND;

INSERT INTO facts SELECT a.k, 'window join', a.n, b.n
FROM (SELECT * FROM TABLE(TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '20' SECOND))) a
JOIN (SELECT * FROM TABLE(TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '20' SECOND))) b
ON a.window_start = b.window_start AND a.window_end = b.window_end AND a.k = b.k AND b.n = a.n + 9;

INSERT INTO facts SELECT events.k, 'temporal', n, rate
FROM events JOIN rates FOR SYSTEM_TIME AS OF events.ts ON events.k = rates.k;

INSERT INTO facts SELECT k, 'pattern', a, b FROM events MATCH_RECOGNIZE (
  PARTITION BY k ORDER BY ts MEASURES A.n AS a, C.n AS b PATTERN (A B C) DEFINE C AS C.n > A.n
);

SELECT k, n FROM ordered LIMIT 40;
