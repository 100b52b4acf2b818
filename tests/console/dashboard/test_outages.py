"""What the page, /healthz and /metrics say while a part of the pipeline is away."""

import asyncio
import json
import re
import signal
import socket
import threading
import uuid

from playwright.sync_api import expect

from tests.agents.judge.fake_endpoint import FakeEndpoint, vote
from tests.console.dashboard.serving import address, get, get_json, samples, write_records
from tests.console.dashboard.test_browser import chats, configure
from tests.redis_servers import Failover, OwnRedis

MOMENT = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC")


def test_figures_are_absent_then_current_then_old_as_redis_comes_and_goes(cli, stack, page, tmp_path):
    configure(tmp_path)
    cli("publish", write_records(tmp_path / "in.jsonl", chats(30)))
    with OwnRedis(tmp_path / "redis") as redis:
        redis.server.stop()
        own = {"ASSAYLINE_REDIS": redis.url}
        server = cli.start("serve", "--port", 0, env=own)
        url = address(server)
        page.goto(url)
        expect(page.locator("#health")).to_have_text("broken")
        expect(page.locator("#notices")).to_contain_text(f"cannot use Redis at 127.0.0.1:{redis.port}")
        expect(page.locator("#unread")).to_be_visible()
        expect(page.locator("#tiles, section")).to_have_count(0)
        assert get(url + "api/ledger").status == get(url + "healthz").status == 503
        assert {name for name, *_ in samples(get(url + "metrics").body)} <= {
            "assayline_health",
            "assayline_lag_offsets",
        }

        redis.start()
        worker = cli.start("worker", env=own)
        for figure, text in {"records": "30", "health": "ok", "lag": "0", "worker-count": ", 1 worker"}.items():
            expect(page.locator(f"#{figure}")).to_have_text(text)
        expect(page.locator("#workers > div")).to_have_count(1)

        # The worker cannot take its report back, so the last reading still names it.
        redis.server.stop(signal.SIGKILL)
        worker.kill()
        expect(page.locator("#old")).to_contain_text(MOMENT)
        for figure, text in {"records": "30", "health": "broken", "lag": "–", "rate": "–"}.items():
            expect(page.locator(f"#{figure}")).to_have_text(text)
        expect(page.locator("#workers, #worker-count")).to_have_count(0)

        redis.start()
        expect(page.locator("#old")).to_have_count(0)
        expect(page.locator("#lag")).to_have_text("0")
    assert "Traceback" not in server.log.read_text()


def test_it_starts_without_kafka_and_is_not_green_after_it_stops(cli, stack, page, tmp_path):
    configure(tmp_path)
    cli("publish", write_records(tmp_path / "in.jsonl", chats(30)))
    cli.start("worker")
    with socket.socket() as deaf, Failover(0, None) as way:
        deaf.bind(("127.0.0.1", 0))
        way.lead_to(deaf.getsockname()[1])
        server = cli.start("serve", "--port", 0, env={"ASSAYLINE_KAFKA": way.address})
        url = address(server)
        page.goto(url)
        expect(page.locator("#notices")).to_contain_text("cannot use Kafka")
        expect(page.locator("#unread")).to_be_visible()
        way.lead_to(stack.ports[1])
        expect(page.locator("#records")).to_have_text("30")
        expect(page.locator("#health")).to_have_text("ok")
        server.terminate()
        assert server.wait(20) == 0

    expect(page.locator("#lost")).to_contain_text(MOMENT)
    expect(page.locator("#health")).to_have_class("tag")
    for figure, text in {"health": "no answer", "lag": "–", "rate": "–"}.items():
        expect(page.locator(f"#{figure}")).to_have_text(text)
    expect(page.locator("#workers")).to_be_hidden()

    cli.start("serve", "--port", url.split(":")[2].strip("/"))
    expect(page.locator("#health")).to_have_text("ok")
    expect(page.locator("#workers")).to_be_visible()
    expect(page.locator("#lost, main.old").locator("visible=true")).to_have_count(0)


def test_a_hung_judge_is_not_ok(cli, stack, page, tmp_path):
    released = threading.Event()

    async def held(body):
        while not released.is_set():
            await asyncio.sleep(0.05)
        return vote(body)

    (tmp_path / "sitecustomize.py").write_text("from assayline.agents.llm import silence\nsilence.PATIENCE = 0.1\n")
    with FakeEndpoint(held) as endpoint:
        judge = {"model": "m", "base_url": endpoint.url, "timeout": 3600}
        (tmp_path / "assayline.yaml").write_text(json.dumps({"name": f"hung-{uuid.uuid4().hex[:8]}", "judge": judge}))
        cli("publish", write_records(tmp_path / "in.jsonl", chats(3)))
        cli.start("worker", env={"PYTHONPATH": str(tmp_path)})
        url = address(cli.start("serve", "--port", 0))
        page.goto(url)
        expect(page.locator("#notices")).to_contain_text("Waiting for a reply from the judge m: none has come since")
        expect(page.locator("#health")).to_have_text("waiting")
        assert get_json(url + "healthz")["status"] == "waiting"
        assert samples(get(url + "metrics").body)["assayline_workers_waiting",] == 1

        released.set()
        expect(page.locator("#accepted")).to_have_text("3")
        expect(page.locator("#health")).to_have_text("ok")
