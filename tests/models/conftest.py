from functools import partial
from textwrap import dedent

import pytest
from projects import Project

ORDERS = """
    order_id,customer_id,day,total,status
    1,1,2024-01-01,5,paid
    2,2,2024-01-01,7,paid
    3,1,2024-01-02,9,open
    4,3,2024-01-03,11,paid
"""
CUSTOMERS = """
    customer_id,city
    1,Bonn
    2,Lyon
    3,Bonn
"""


@pytest.fixture(scope="session")
def shop_in():
    """Makes a project from the rest of its file, which has the sources `orders` and `crm`."""

    def make(folder, text, **files):
        pipeline = "sources: {orders: orders.csv, crm: crm.csv}\n" + dedent(text).lstrip("\n")
        return Project(folder, pipeline, **{"orders_csv": ORDERS, "crm_csv": CUSTOMERS, **files})

    return make


@pytest.fixture
def shop(shop_in, tmp_path):
    return partial(shop_in, tmp_path)
