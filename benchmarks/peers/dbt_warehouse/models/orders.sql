{{ config(materialized='incremental', unique_key='o_orderkey', incremental_strategy='delete+insert') }}
select * from {{ new_files('orders') }}
