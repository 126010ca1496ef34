{% test in_range(model, column_name, low, high) %}
select 1 from {{ model }} where {{ column_name }} not between {{ low }} and {{ high }}
{% endtest %}
