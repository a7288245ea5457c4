import pytest

from dagqa.services.bigquery import REQUIREMENTS
from dagqa.services.hosting import unmet

collect_ignore_glob = ["*"] if unmet(REQUIREMENTS) else []

SEED = """
    CREATE TABLE `example-project.shop.orders` (
        id INT64, day DATE, Store STRING, amount NUMERIC, tags ARRAY<STRUCT<key STRING, value INT64>>, at_time TIMESTAMP
    ) PARTITION BY day;
    INSERT shop.orders VALUES
        (1, '2025-01-01', 'north', 12.5, [('a', 1), ('b', 2)], '2025-01-01 09:00:00'),
        (2, '2025-01-02', 'north', 4, [('a', 3)], '2025-01-02 09:00:00'),
        (3, '2025-01-02', 'south', 10, [], '2025-01-02 23:59:59.5');
    CREATE TABLE shop.totals (store STRING, total NUMERIC);
    INSERT shop.totals VALUES ('north', 1);
"""


@pytest.fixture(scope="session")
def seed():
    return SEED
