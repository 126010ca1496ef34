select * from read_csv('data/partsupp.csv')
