"""The service on loopback: what HTTP adds to a notice, notices a second beside SHAP, and a soak.

The server is another process, started as `suffice serve` starts it. Every loop is bounded.
"""

import http.client
import json
import multiprocessing
import socket
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import numpy as np
import psutil
import xgboost
from scipy.special import expit

import suffice
from benchmarks import common
from suffice.cli.serving import listening, serve_on
from suffice.service import notices as service

CLIENTS, ROWS, ROUNDS = 16, 200, 7
WIDE = ("wide_booster", "engineered_booster")


def shap_records(model, context, rows, carry, options):
    """The same records from LightGBM's SHAP values, with no pandas and no second prediction."""
    names = context.schema.names
    codes = {c.name: c.levels.index for c in context.schema.columns if c.kind == "category"}
    cells = np.array([[codes.get(name, float)(row[name]) for name in names] for row in rows])
    values = model.booster_.predict(cells, pred_contrib=True, num_threads=1)
    records = []
    for row, line in zip(rows, values, strict=True):
        score = float(expit(line.sum()))
        record = {"score": score, "decision": str(int(score > 0.5)), "message": None}
        for rank, at in enumerate(np.argsort(line[:-1] * np.sign(0.5 - score))[:4], start=1):
            name = f"reason_{rank}"
            record |= {name: names[at], f"{name}_value": row[names[at]]}
            record[f"{name}_contribution"] = float(line[at])
        records.append(record)
    return records


def _serve(listener, model, data, with_shap):
    if with_shap:
        service.notice_records = partial(shap_records, model)
    serve_on(listener, suffice.app(suffice.Explainer(model, data, n_threads=1)))


@contextmanager
def server(model, data, with_shap=False):
    """Gives its port and its process, once it is ready."""
    with listening(("127.0.0.1", 0), None) as listener:
        spawn, port = multiprocessing.get_context("spawn"), listener.getsockname()[1]
        process = spawn.Process(target=_serve, args=(listener, model, data, with_shap))
        process.start()
    try:
        with connected(port) as connection:
            connection.request("GET", "/health")
            assert connection.getresponse().status == 200
        yield port, psutil.Process(process.pid)
    finally:
        process.terminate()
        process.join()


def connected(port):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=300)
    connection.connect()
    connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return closing(connection)


def post(connection, path, body):
    connection.request("POST", path, json.dumps(body).encode())
    response = connection.getresponse()
    text = response.read()
    assert response.status == 200, text
    return json.loads(text)


def from_clients(port, requests, count):
    """Sends so many, in turn from a list of (path, body, expected). Gives the rate a second."""

    def client(first):
        with connected(port) as connection:
            for number in range(first, count, CLIENTS):
                path, body, expected = requests[number % len(requests)]
                found = post(connection, path, body)
                assert expected in (None, found), (expected, found)

    start = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as clients:
        list(clients.map(client, range(CLIENTS)))
    return count / (time.perf_counter() - start)


def notices(name, model, data, count):
    explainer, rows = suffice.Explainer(model, data, n_threads=1), data[:ROWS].to_dict("records")
    requests = [("/api/notices", {"rows": [row]}, None) for row in rows]
    with ExitStack() as servers:
        port, _ = servers.enter_context(server(model, data))
        with connected(port) as connection:
            times = [
                (
                    common.timed(partial(explainer.notices, data.iloc[[at]]))[0],
                    common.timed(partial(post, connection, *requests[at][:2]))[0],
                )
                for at in range(ROWS)
            ]
        ports = [port]
        if name in WIDE:
            ports.append(servers.enter_context(server(model, data, with_shap=True))[0])
        # In turns, since the machine's speed drifts.
        rounds = [[from_clients(x, requests, count) for x in ports] for _ in range(ROUNDS)]
    ours, *theirs = np.median(rounds, axis=0)
    in_python, over_http = (1000 * statistics.median(each) for each in zip(*times, strict=True))
    line = {"model": name, "Python, ms": in_python, "HTTP, ms": over_http, "a second": ours}
    if not theirs:
        return line | {"with SHAP": "", "ratio": "", "by round": ""}
    ratios = [a / b for a, b in rounds]
    spread = f"{min(ratios):.1f} to {max(ratios):.1f}"
    return line | {"with SHAP": theirs[0], "ratio": statistics.median(ratios), "by round": spread}


def soak(model, data, count):
    """One request in fifty asks for an exact reason. Each answer is compared with Python's."""
    explainer, requests = suffice.Explainer(model, data, n_threads=1), []
    for at, row in enumerate(data[:1000].to_dict("records")):
        if at % 50:
            table = explainer.notices(data.iloc[[at]]).astype(object)
            records = table.where(table.notna(), None).to_dict("records")
            requests.append(("/api/notices", {"rows": [row]}, records))
        else:
            requests.append(("/api/sufficient", {"row": row}, explainer.sufficient(row).to_dict()))
    with server(model, data) as (port, process):
        for part in range(1, 6):
            rate, memory = from_clients(port, requests, count // 5), process.memory_info().rss
            yield {"requests": part * count // 5, "a second": rate, "MB": memory / 1e6}


def main():
    parser = common.options(__doc__)
    parser.add_argument("--requests", type=int, default=640, help="for each round")
    parser.add_argument("--soak", type=int, default=100_000, help="requests of the soak")
    arguments = parser.parse_args()
    dataset = next(common.load(arguments, ["adult"])).numeric()
    small = dataset.name, xgboost.XGBClassifier(n_jobs=1).fit(dataset.X, dataset.y), dataset.X
    models = [small, *common.production_models(arguments, WIDE)]
    common.print_table([notices(*each, arguments.requests) for each in models])
    if arguments.soak:
        common.print_table(list(soak(*small[1:], arguments.soak)))


if __name__ == "__main__":
    main()
