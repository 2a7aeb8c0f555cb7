"""Notices that wait together are answered together, and each as it would be alone."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.testclient import TestClient

import suffice
from suffice.runtime.deadline import Clock, Deadline
from suffice.service import application, notices
from suffice.service.blocks import Blocks
from suffice.service.workers import Workers
from tests.service.lending import DATA, GRADES, LENDER, TARIFF
from tests.service.test_workers import eventually

pytestmark = pytest.mark.filterwarnings("ignore::suffice.SufficeWarning")

ROWS = json.loads(DATA[:12].to_json(orient="records", date_format="iso"))
_NAMED = {"carry": ["note"], "size": 2}
BODIES = [
    *({"rows": [row]} for row in ROWS),
    *({"rows": [row | {"note": f"for {row['id']}"}], **_NAMED} for row in ROWS),
    {"rows": [ROWS[0] | {"bill": 99, "limit": 50}]},  # It breaks a constraint.
    {"rows": [ROWS[0] | {"town": "new"}]},
    {"rows": [ROWS[0] | {"limit": "high"}]},
    {"rows": [ROWS[0]], **_NAMED},
    {"rows": [ROWS[0]], "size": 0},
    {"rows": ROWS[:2]},
]


@pytest.mark.parametrize("model", [LENDER, GRADES, TARIFF], ids=["bands", "classes", "regressor"])
def test_each_request_of_a_crowd_gets_what_it_gets_alone(model, monkeypatch):
    explainer = suffice.Explainer(model, DATA, constraints=["bill <= limit"])
    app, arrived, sizes = suffice.app(explainer), [], []
    records, given = notices.notice_records, application.parse

    def after_all_have_arrived(context, rows, *options):
        assert eventually(lambda: len(arrived) >= len(BODIES))
        sizes.append(len(rows))
        return records(context, rows, *options)

    with TestClient(app) as client, ThreadPoolExecutor(len(BODIES)) as clients:

        def ask(body):
            response = client.post("/api/notices", json=body)
            return response.status_code, response.json()

        alone = list(map(ask, BODIES))
        monkeypatch.setattr(notices, "notice_records", after_all_have_arrived)
        monkeypatch.setattr(application, "parse", lambda *x: arrived.append(x) or given(*x))
        assert list(clients.map(ask, BODIES)) == alone
    assert max(sizes) > 2
    assert [status for status, _ in alone[-6:]] == [200, 200, 200, 422, 422, 200]
    assert all(found[0]["decision"] for _, found in alone[:-6])


def test_a_row_by_position_is_carried_by_its_columns_and_not_by_its_values():
    context = suffice.Explainer(LENDER, DATA)._context
    rows = [list((ROWS[0] | {"id": "note"}).values())]
    assert notices.kind_of(context, {"rows": rows, "carry": ["note"]}) is None
    assert notices.kind_of(context, {"rows": rows, "carry": ["id"]}) is not None


def test_a_search_waits_for_no_other_and_keeps_its_time_limit(monkeypatch):
    """In a block, each `minimum` would have its turn, however long the others take."""
    app, started, over = suffice.app(suffice.Explainer(LENDER, DATA)), [], threading.Event()
    records, limits = notices.notice_records, []

    def slow_for_the_first(context, rows, *options):
        started.append(len(rows))
        limits.append(Deadline().remaining)
        while any(row["id"] == ROWS[0]["id"] for row in rows) and not over.wait(0.002):
            Clock.now()
        return records(context, rows, *options)

    monkeypatch.setattr(notices, "notice_records", slow_for_the_first)
    with TestClient(app) as client, ThreadPoolExecutor(3) as clients:

        def ask(row):
            body = {"rows": [row], "size": 1, "method": "minimum", "time_limit": 30}
            return client.post("/api/notices", json=body).status_code

        try:
            slow = [clients.submit(ask, ROWS[0])]
            assert eventually(lambda: len(started) == 1)
            slow.append(clients.submit(ask, ROWS[0]))
            assert eventually(lambda: len(started) == 2)
            assert clients.submit(ask, ROWS[1]).result(10) == 200
        finally:
            over.set()
        assert [each.result() for each in slow] == [200, 200]
    assert max(limits) <= 30


def test_a_block_goes_on_until_its_last_request_is_cancelled():
    running, over = [], threading.Event()

    def doubled(context, numbers):
        running.append(numbers)
        try:
            while not over.wait(0.002):
                Clock.now()
            return [2 * number for number in numbers]
        finally:
            running.remove(numbers)

    async def until(wanted):
        assert await asyncio.to_thread(eventually, lambda: running == wanted)

    async def crowd():
        blocks = Blocks(Workers([None, None]))

        async def ask(*numbers):
            asked = [asyncio.create_task(blocks.run("kind", x, doubled)) for x in numbers]
            await asyncio.sleep(0)
            return asked

        first = await ask(1, 2)
        await until([[1, 2]])
        (never,) = await ask(3)
        never.cancel()
        await asyncio.wait([never])
        second = await ask(4, 5)
        first[0].cancel(), first[1].cancel()
        await until([[4, 5]])
        second[0].cancel()
        await asyncio.wait(second[:1])
        over.set()
        return await second[1]

    try:
        assert asyncio.run(crowd()) == 10
    finally:
        over.set()
