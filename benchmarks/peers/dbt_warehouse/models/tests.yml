models:
  - {name: region, data_tests: [is_key: {arguments: {columns: [r_regionkey]}}]}
  - {name: nation, data_tests: [is_key: {arguments: {columns: [n_nationkey]}}]}
  - {name: supplier, data_tests: [is_key: {arguments: {columns: [s_suppkey]}}]}
  - {name: customer, data_tests: [is_key: {arguments: {columns: [c_custkey]}}]}
  - {name: part, data_tests: [is_key: {arguments: {columns: [p_partkey]}}]}
  - {name: partsupp, data_tests: [is_key: {arguments: {columns: [ps_partkey, ps_suppkey]}}]}
  - {name: orders, data_tests: [is_key: {arguments: {columns: [o_orderkey]}}]}
  - name: lineitem
    data_tests:
      - is_key: {arguments: {columns: [l_orderkey, l_linenumber]}}
      - holds: {arguments: {condition: l_quantity between 1 and 50}}
      - holds: {arguments: {condition: l_receiptdate > l_shipdate}}
    columns:
      - {name: o_custkey, data_tests: [not_null]}
      - {name: c_nationkey, data_tests: [not_null]}
      - {name: p_brand, data_tests: [not_null]}
