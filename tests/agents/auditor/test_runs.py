import json
import re
import time

import psutil
import pytest

from assayline.agents.auditor import prompt
from assayline.agents.auditor.arguments import TOOLS, describe
from assayline.agents.auditor.arms import sample_of
from assayline.agents.auditor.journal import read_trace
from assayline.agents.auditor.loop import drive
from assayline.agents.auditor.runs import arm_named, models_of
from assayline.schemas.config.audit import Arm, AuditPlan
from assayline.schemas.config.judge import Endpoint
from assayline.schemas.config.pipeline import Config
from assayline.schemas.errors import UserError
from tests.agents.auditor.corpora import FARM
from tests.agents.judge.fake_endpoint import HANG, FakeEndpoint, error

SAVE = ("save_finding", {"id": "farm", "description": "Shops on one host.", "selector": FARM})


def calling(*calls):
    functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in calls]
    return {"tool_calls": [{"id": f"c{n}", "type": "function", "function": f} for n, f in enumerate(functions)]}


def script(*replies):
    """Answers by how far the conversation is, and checks it as a strict server does."""

    def answer(body):
        waiting = []
        for message in body["messages"]:
            if message["role"] == "tool":
                waiting.remove(message["tool_call_id"])
            else:
                assert not waiting
                waiting = [call["id"] for call in message.get("tool_calls", ())]
                for call in message.get("tool_calls", ()):
                    assert isinstance(json.loads(call["function"]["arguments"]), dict)
        assert not waiting
        turn = sum(message["role"] == "assistant" for message in body["messages"])
        return replies[turn] if turn < len(replies) else "Done."

    return answer


async def run(call, answer, turns=20):
    with FakeEndpoint(answer) as endpoint:
        model = Endpoint(model="m", base_url=endpoint.url, price={"input": 1000, "output": 10_000})
        await drive(call.tools, model, turns, "Begin.", lambda _: None)
    return call.tools.journal.history.summary, endpoint.requests


async def test_a_run_records_its_turns_inspections_and_cost(call):
    summary, requests = await run(call, script(calling(("schema", {}), ("sample_documents", {"n": 3})), calling(SAVE)))
    assert (summary.status, summary.turns, summary.inspections, summary.findings) == ("finished", 3, 3, ["farm"])
    assert summary.cost == pytest.approx(0.6) and len(requests[0]["tools"]) == 12


def test_tool_schemas_hold_nothing_that_servers_reject():
    schemas = json.dumps(list(map(describe, TOOLS)))
    assert "selector" in schemas and not re.search(r"maxLength|anyOf|\$ref|patternProperties|\d{10}", schemas)


def test_the_prompt_names_no_defect():
    assert not re.search("spam|translat|duplicate|farm|template|keyword|boilerplate|label", prompt.BRIEF)


async def test_malformed_calls_are_answered_and_the_run_goes_on(call):
    broken = [
        {"function": {"name": "run_detector", "arguments": '{"selector": '}},
        {"id": "x", "function": {"name": "run_detector", "arguments": {"selector": FARM}}},
        {"id": "x", "function": {"arguments": "{}"}},
        "schema",
    ]
    summary, requests = await run(call, script({"tool_calls": broken}, calling(SAVE)))
    answers = [json.loads(one["content"]) for one in requests[1]["messages"] if one["role"] == "tool"]
    assert "not valid JSON" in answers[0]["error"] and answers[1]["n_matched"] == 12
    assert "no tool" in answers[2]["error"] and "no tool" in answers[3]["error"]
    assert summary.findings == ["farm"]


async def test_turns_end_after_a_warning(call):
    summary, requests = await run(call, lambda _: calling(("schema", {})), turns=5)
    assert (summary.turns, summary.calls, summary.reason) == (5, 5, "the turns were used up")
    assert "3 turns are left" in requests[2]["messages"][-1]["content"]


async def test_a_model_that_saves_nothing_is_asked_once(call):
    summary, requests = await run(call, script("", "None."))
    assert (summary.turns, requests[1]["messages"][-1]["content"]) == (2, prompt.NOTHING_SAVED)


async def test_old_results_make_room_in_a_full_context(call):
    scripted = script(*(calling(("sample_documents", {"n": 4})) for _ in range(4)), calling(SAVE))

    def answer(body):
        too_long = len(json.dumps(body["messages"])) > 9000
        return error(400, "maximum context length", code="context_length_exceeded") if too_long else scripted(body)

    summary, requests = await run(call, answer)
    assert summary.findings == ["farm"] and prompt.DROPPED in json.dumps(requests[-1])


def test_a_killed_run_keeps_its_work_and_goes_on(cli, corpus_file, tmp_path):
    replies = [calling(("inspect_document", {"id": "d0"}), SAVE), calling(("inspect_document", {"id": "d1"}))]
    (scratch := tmp_path / "scratch").mkdir()
    with FakeEndpoint(script(replies[0], HANG)) as endpoint:
        command = ("audit", "run", corpus_file, "--out", "audit", "--model", "m", "--base-url", endpoint.url)
        process = cli.start(*command, env={"TMPDIR": str(scratch)})
        while endpoint.received < 2:
            assert process.poll() is None
            time.sleep(0.05)
        helpers = psutil.Process(process.pid).children()
        process.kill()
        process.wait()
        assert [entry["tool"] for entry in read_trace(tmp_path / "audit") if "tool" in entry] == [
            "inspect_document",
            "save_finding",
        ]
        assert (tmp_path / "audit/findings/farm.yaml").exists()
        endpoint.answer = script(*replies)
        summary = json.loads(cli(*command, "--json").stdout)
    assert (summary["turns"], summary["inspections"], summary["cost"], len(endpoint.paid)) == (3, 2, None, 3)
    assert helpers and not list(scratch.iterdir())


def test_static_samples(corpus):
    def sample(name, budget=3):
        return sample_of(arm_named(name, AuditPlan()), corpus, budget, seed=0)

    assert sample("low_language_score") == [0, 1, 2]
    assert sorted(sample("large_clusters", 2)) == [49, 99]
    assert sorted(sample("language_disagreement", 10)) == [5, 45, 85]
    assert sample("random") == sample("equal_budget", 6)[:3] and sample("agent") == []
    assert {row % 10 for row in sample_of(Arm(name="own", sample="random", where=FARM), corpus, 50, 0)} == {0}


def test_a_key_is_not_sent_to_another_address():
    judge = {"model": "j", "base_url": "http://127.0.0.1:1/v1", "api_key_env": "KEY"}
    plan, config = AuditPlan(), Config.model_validate({"judge": judge})
    assert models_of(plan, config, model="other")[0].api_key_env == "KEY"
    assert models_of(plan, config, base_url="http://127.0.0.1:2/v1")[0].api_key_env is None
    with pytest.raises(UserError, match="--base-url"):
        models_of(plan, Config(), model="m")


def test_a_grid_and_its_comparison(cli, corpus_file, tmp_path):
    def answer(body):
        # Only an auditor that chooses its reading, and has the larger budget, finds the farm.
        chooses = prompt.HANDED[:20] not in body["messages"][1]["content"]
        german = ("save_finding", {"id": "german", "description": "German.", "selector": "text LIKE '%Brücke%'"})
        everything = ("save_finding", {"id": "all", "description": "All.", "selector": "true"})
        found = [SAVE] if chooses and "read 8 distinct" in body["messages"][0]["content"] else []
        return script(calling(("sample_documents", {"n": 2}), german, everything, *found))(body)

    with FakeEndpoint(answer) as endpoint:
        model = {"model": "org/m", "base_url": endpoint.url, "price": {"input": 1000, "output": 0}}
        plan = {"models": [model], "arms": ["agent", "equal_budget", "random"], "budgets": [4, 8]}
        (tmp_path / "plan.yaml").write_text(json.dumps(plan | {"column_costs": {"domain": 5}}))
        cli("audit", "grid", corpus_file, "--out", "grid", "--plan", "plan.yaml")
        cli("audit", "grid", corpus_file, "--out", "grid", "--plan", "plan.yaml")
    assert len(endpoint.requests) == 18 * 2
    assert {len(body["tools"]) for body in endpoint.requests} == {len(TOOLS), 4}
    command = ("audit", "compare", "grid", "--corpus", corpus_file, "--plan", "plan.yaml")
    report = json.loads(cli(*command, "--json").stdout)
    german, farm = report["phenomena"]
    assert (german["discovery"]["found"], farm["discovery"]["found"], report["runs"]) == (18, 3, 18)
    assert farm["saturation"]["agent"]["verdict"] == "too few runs to tell"
    assert farm["saturation"]["agent"]["p_value"] == pytest.approx(0.1)
    assert len(report["unusable"]) == 18
    arms = report["arms"]
    assert [one["share_used"] for one in arms["agent"]["budgets"]] == [0.5, 0.25]
    assert [one["share_used"] for one in arms["equal_budget"]["budgets"]] == [1, 1]
    assert (arms["agent"]["cost"], arms["random"]["cost"]) == pytest.approx((6.2, 1.2))
    assert "0/3 at 4, 3/3 at 8" in cli(*command).stdout
