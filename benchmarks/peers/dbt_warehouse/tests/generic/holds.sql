{% test holds(model, condition) %}
select 1 from {{ model }} where not ({{ condition }})
{% endtest %}
