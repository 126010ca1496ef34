sources:
  region: data/region.csv
  nation: data/nation.csv
  supplier: data/supplier.csv
  customer: data/customer.csv
  part: data/part.csv
  partsupp: data/partsupp.csv
  orders: data/orders/*.csv
  lineitem: data/lineitem/*.csv

tables:
  region: {from: region, key: r_regionkey}
  nation: {from: nation, key: n_nationkey}
  supplier: {from: supplier, key: s_suppkey}
  customer: {from: customer, key: c_custkey}
  part: {from: part, key: p_partkey}
  partsupp: {from: partsupp, key: [ps_partkey, ps_suppkey]}
  orders: {from: orders, key: o_orderkey, load: merge}
  lineitem:
    from: lineitem
    key: [l_orderkey, l_linenumber]
    load: merge
    integrate:
      - join: {with: orders, on: {l_orderkey: o_orderkey}, columns: [o_custkey, o_orderdate], unmatched: block}
      - join: {with: customer, on: {o_custkey: c_custkey}, columns: [c_nationkey, c_mktsegment], unmatched: block}
      - join: {with: part, on: {l_partkey: p_partkey}, columns: [p_brand], unmatched: block}
    transform:
      - derive: {revenue: l_extendedprice * (1 - l_discount)}
    expect:
      transform:
        - check: l_quantity BETWEEN 1 AND 50
        - check: l_receiptdate > l_shipdate

cubes:
  sales_cube:
    from: lineitem
    dimensions:
      time: {date: o_orderdate, levels: [quarter, year]}
      segment: [c_mktsegment]
      brand: [p_brand]
    measures: {revenue: sum(revenue), lines: count(*)}
