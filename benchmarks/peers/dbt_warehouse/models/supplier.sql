select * from read_csv('data/supplier.csv')
