models:
  - name: integrated
    columns:
      - {name: order_id, data_tests: [not_null, unique]}
      - {name: country, data_tests: [not_null]}
      - {name: returned, data_tests: [accepted_values: {arguments: {values: [0, 1], quote: false}}]}
  - name: cleaned
    columns:
      - {name: price, data_tests: [not_null, in_range: {arguments: {low: 0, high: 200}}]}
      - {name: quantity, data_tests: [not_null, in_range: {arguments: {low: 1, high: 9}}]}
      - {name: channel, data_tests: [not_null, accepted_values: {arguments: {values: [app, phone, store, web]}}]}
  - name: sales
    columns:
      - {name: amount_bin, data_tests: [in_range: {arguments: {low: 0, high: 9}}]}
