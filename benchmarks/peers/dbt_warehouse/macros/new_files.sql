{% macro new_files(table) %}read_csv('data/{{ table }}/{{ table }}.{{ env_var("TPCH_PART", "*") }}.csv'){% endmacro %}
