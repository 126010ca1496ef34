-- What to fix first.
SELECT _reason AS reason, _source AS source, count(*) AS rows
FROM quarantine.sales
GROUP BY ALL
ORDER BY rows DESC, reason, source
