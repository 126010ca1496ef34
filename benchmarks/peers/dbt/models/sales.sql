with derived as not materialized (
    select *, price * quantity * (1 - discount) as amount, year(order_date) as year, quarter(order_date) as quarter
    from {{ ref('cleaned') }}
),
learned as (
    select avg(price) as price_mean, stddev_pop(price) as price_sd, avg(amount) as amount_mean,
        stddev_pop(amount) as amount_sd, min(age) as youngest, max(age) as oldest,
        quantile_cont(amount, [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]) as cuts
    from derived where _split = 'train'
)
select derived.*,
    (price - price_mean) / price_sd as price_z,
    (amount - amount_mean) / amount_sd as amount_z,
    (age - youngest) / (oldest - youngest) as age_scaled,
    {% for cut in range(1, 10) %}(amount >= cuts[{{ cut }}])::tinyint + {% endfor %}0::tinyint as amount_bin
    {% for value in ['app', 'phone', 'store', 'web'] %}, (channel = '{{ value }}')::tinyint as channel_is_{{ value }}{% endfor %}
from derived, learned
