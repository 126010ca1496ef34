select * from read_csv('data/customer.csv')
