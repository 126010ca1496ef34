select * from read_csv('data/part.csv')
