name: job
profile: job
flags: {send_anonymous_usage_stats: false}
models: {job: {+materialized: table}}
