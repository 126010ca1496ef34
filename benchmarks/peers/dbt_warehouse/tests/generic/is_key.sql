{% test is_key(model, columns) %}
select 1 from {{ model }} group by {{ columns | join(', ') }}
having count(*) > 1 or {{ columns | join(' is null or ') }} is null
{% endtest %}
