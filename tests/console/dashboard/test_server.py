"""The server, on the folder of a run."""

import asyncio
import gzip
import json
import shutil
import socket

import pytest
from aiohttp.test_utils import make_mocked_request

from assayline.console.dashboard.server import _Resource
from tests.console.dashboard.serving import address, eventually, get, get_json, samples, write_records

CONFIG = """
findings:
  - {id: short, selector: "n_words < 3", assertion: "prevalence < 0.1", action: quarantine}
  - {id: absent, selector: "nowhere = 1"}
"""


def run(cli, folder, count):
    (folder / "assayline.yaml").write_text(CONFIG)
    records = [
        {"id": n, "text": "long enough to pass" if n % 4 else "brief", "crawl": f"c{n // 4}", "run_id": f"r{n // 4}"}
        for n in range(count)
    ]
    cli("run", write_records(folder / "in.jsonl", records), "--out", "out")


@pytest.fixture
def url(cli, tmp_path):
    run(cli, tmp_path, 8)
    return address(cli.start("serve", "--from", "out", "--port", 0))


def test_it_follows_the_folder_and_crawls_add_no_series(cli, url, tmp_path):
    assert url.startswith("http://127.0.0.1:")
    assert get_json(url + "healthz") == {"status": "ok", "reasons": []}
    before, page = samples(get(url + "metrics").body), get(url)
    assert get(url, **{"If-None-Match": page.headers["ETag"]}).status == 304
    assert gzip.decompress(get(url, **{"Accept-Encoding": "gzip"}).body) == page.body

    run(cli, tmp_path, 16)
    ledger = json.loads(cli("ledger", "--from", "out", "--json").stdout)
    assert ledger["totals"]["records"] == 16
    eventually(lambda: get_json(url + "api/ledger") == ledger)
    assert get(url, **{"If-None-Match": page.headers["ETag"]}).status == 200
    after = samples(get(url + "metrics").body)
    assert after.keys() == before.keys()
    assert after["assayline_records_total",] == 16
    assert after["assayline_route_records", "quarantine"] == 4
    assert after["assayline_finding_prevalence", "short"] == 0.25
    assert after["assayline_finding_assertion_failed", "short"] == 1
    assert ("assayline_finding_prevalence", "absent") not in after


def test_it_only_reads_and_answers_only_to_its_own_names(cli, url):
    for host in ("localhost", "LOCALHOST:9", "127.0.0.1:1", "[::1]:8765"):
        assert get(url, Host=host).status == 200, host
    for host in ("other.example", "localhost.other.example", "127.0.0.1.other.example:80", "a@localhost", ""):
        for path in ("", "api/ledger", "metrics", "healthz"):
            assert get(url + path, Host=host).status == 403, host
    assert get(url + "api/ledger", method="POST").status == 405
    policy = get(url).headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'") and "unsafe" not in policy

    proxied = address(cli.start("serve", "--from", "out", "--port", 0, "--allow-host", "Proxy.example"))
    assert get(proxied, Host="proxy.example:443").status == 200
    assert get(proxied, Host="other.example").status == 403


def test_old_figures_do_not_pass_for_current(cli, url, tmp_path):
    shutil.rmtree(tmp_path / "out")
    run(cli, tmp_path, 12)
    eventually(lambda: get(url + "api/ledger").status == 503)
    assert get(url + "healthz").status == 503
    eventually(lambda: b"now holds another run" in get(url).body)
    assert {name for name, *_ in samples(get(url + "metrics").body)} == {"assayline_health"}


def test_what_stops_it_from_starting_is_named(cli):
    assert "is not the output of" in cli("serve", "--from", "missing", "--port", 0, check=2).stderr
    assert "assayline stack up" in cli("serve", "--port", 0, check=2).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}: Address already in use" in cli("serve", "--port", port, check=2).stderr


async def test_many_requests_at_once_make_the_page_once():
    states, made = iter(range(1000)), []
    resource = _Resource(lambda state: made.append(state) or b"page", "text/html")
    responses = await asyncio.gather(
        *(resource.get(make_mocked_request("GET", "/"), lambda: next(states)) for _ in range(50))
    )
    assert [response.body for response in responses] == [b"page"] * 50
    assert made == [0]
