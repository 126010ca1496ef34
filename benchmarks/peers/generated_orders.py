"""Records as an API gives them, in pages."""

from datetime import datetime, timedelta

PAGE = 1_000
START = datetime(2024, 1, 1)


def orders(rows):
    for first in range(1, rows + 1, PAGE):
        yield [
            {
                "id": n,
                "quantity": n % 9,
                "price": n * 31 % 100_000 / 100,
                "paid": n % 7 > 0,
                "city": f"city {n % 500}",
                "note": f'note "{n * 2654435761:x}"' if n % 3 else None,
                "placed_at": (START + timedelta(seconds=n)).isoformat(),
                "customer": {"id": n * 7919 % 50_000, "tier": "abc"[n % 3]},
            }
            for n in range(first, min(first + PAGE, rows + 1))
        ]
