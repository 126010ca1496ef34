select * from read_csv('data/region.csv')
