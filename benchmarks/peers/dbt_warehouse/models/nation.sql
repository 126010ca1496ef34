select * from read_csv('data/nation.csv')
