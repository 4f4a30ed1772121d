-- It read `a b<NUL> c` to the end, and then failed to commit them.
CREATE TABLE cars (car STRING) WITH ('connector' = 'filesystem', 'path' = '-', 'format' = 'csv');
CREATE TABLE passes (car STRING) WITH (
  'connector' = 'jdbc', 'url' = '${URL}', 'table-name' = 'kept_finished.passes'
);
INSERT INTO passes SELECT * FROM cars;
