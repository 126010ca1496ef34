{% macro new_files(table) %}read_csv('data/{{ table }}/{{ table }}.{{ var("part", "*") }}.csv'){% endmacro %}
