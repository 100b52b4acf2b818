import csv
import json

import pytest
import yaml

from assayline.agents.auditor.evaluation.compare import compare
from assayline.agents.auditor.evaluation.replication import phenomena_of
from assayline.agents.auditor.evaluation.validation import LabelledSelection, arm_validation
from assayline.agents.auditor.journal import with_question
from assayline.agents.auditor.runs import grid_of
from assayline.ledger.stats import share
from assayline.schemas.config.audit import AuditPlan
from assayline.schemas.config.judge import Endpoint
from assayline.schemas.config.pipeline import Config
from assayline.schemas.errors import UserError
from tests.agents.auditor.corpora import FARM, audit_of
from tests.agents.auditor.test_replication import bits, farm, run

SOUND = "domain = 'site1.org'"
GERMAN = "text LIKE '%Brücke%'"


def audited(corpus, folder, arm="agent", model="m", read="d0", **selectors):
    with audit_of(corpus, folder, arm=arm, model=model) as call:
        call("inspect_document", id=read)
        for id, selector in selectors.items():
            assert "error" not in call("save_finding", id=id, description="Farm pages. I saw 3.", selector=selector)


def pooled(corpus_file, folder):
    report = compare([folder / "grid"], [corpus_file], Config(), AuditPlan(), 0.5, out=folder / "found")
    return report, {path.stem: yaml.safe_load(path.read_bytes()) for path in (folder / "found").glob("*.yaml")}


def test_pooled_findings_carry_their_runs_and_keep_edits(corpus, corpus_file, tmp_path):
    audited(corpus, tmp_path / "grid/a", farm=f"{FARM} AND id <> 'd10'", all="true")
    audited(corpus, tmp_path / "grid/b", read="d1", hosts=FARM)
    audited(corpus, tmp_path / "grid/c", read="d2", again=FARM, hosts=GERMAN)
    _, found = pooled(corpus_file, tmp_path)
    assert {id: (own["selector"], own["found_in_runs"], own["audit_runs"]) for id, own in found.items()} == {
        "hosts": (FARM, ["a", "b", "c"], 3),
        "hosts_2": (GERMAN, ["c"], 3),
    }
    assert found["hosts"]["evidence"]["inspected_ids"] == ["d1", "d2"]
    assert found["hosts"]["question"].endswith(": Farm pages?")
    edited = found["hosts"] | {"action": "quarantine", "selector": f"{FARM} AND id <> 'd20'"}
    (tmp_path / "found/hosts.yaml").write_text(yaml.safe_dump(edited))
    audited(corpus, tmp_path / "grid/d", farm=FARM, hosts=SOUND)
    report, found = pooled(corpus_file, tmp_path)
    assert found["hosts"] == edited | {"found_in_runs": ["a", "b", "c", "d"], "audit_runs": 4}
    assert (found["hosts_2"]["audit_runs"], found["hosts_3"]["selector"]) == (4, SOUND)
    assert [phenomenon["written_as"] for phenomenon in report["phenomena"]] == ["hosts", "hosts_2", "hosts_3"]
    for out in ("grid", "grid/a", "grid/a/findings"):
        with pytest.raises(UserError, match="a folder of its own"):
            compare([tmp_path / "grid"], [corpus_file], Config(), AuditPlan(), 0.5, out=tmp_path / out)


def test_from_audits_to_the_ledger_and_back(cli, corpus, corpus_file, tmp_path):
    audited(corpus, tmp_path / "grid/a", read="d2", farm=FARM, sound=f"{SOUND} AND id <> '{'x' * 2000}'")
    audited(corpus, tmp_path / "grid/b", read="d2", other_name="url LIKE '%.web.app/%'")
    audited(corpus, tmp_path / "grid/c", "random", read="d2", farm=GERMAN)
    pooled(corpus_file, tmp_path)
    (tmp_path / "assayline.yaml").write_text("findings: [found]")
    cli("scan", corpus_file, "--out", "scan")
    for id, label in (("farm", "defect"), ("sound", "clean")):
        cli("labels", "draw", "--from", "scan", "--finding", id, "-n", 12, "--out", f"{id}.csv")
        rows = list(csv.DictReader((tmp_path / f"{id}.csv").open(encoding="utf-8-sig", newline="")))
        with (tmp_path / f"{id}.csv").open("w", newline="") as sheet:
            writer = csv.DictWriter(sheet, list(rows[0]))
            writer.writeheader()
            writer.writerows(row | {"label": label, "annotator": "test"} for row in rows)
        cli("labels", "import", "--from", "scan", f"{id}.csv")
    command = ("audit", "compare", "grid", "--corpus", corpus_file, "--from", "scan")
    report = json.loads(cli(*command, "--json").stdout)
    assert report["phenomena"][0]["discovery"]["rate"] == share(2, 3)
    assert {name: arm["validation"] for name, arm in report["arms"].items()} == {
        "agent": {"validated": 1, "unsure": 0, "rejected": 1, "unknown": 0, "validated_per_run": 1},
        "random": {"validated": 0, "unsure": 0, "rejected": 0, "unknown": 1, "validated_per_run": 0},
    }
    assert "Unknown findings have no labels" in cli(*command).stdout


def test_labels_go_to_the_closest_selector_and_along_no_chain():
    runs = [run(str(start), farm(hits=range(start, start + 10))) for start in (0, 3, 6)]
    groups = phenomena_of(runs, 0.5)
    accepted = LabelledSelection("accepted", bits(range(10)), "validated")
    rejected = LabelledSelection("rejected", bits(range(3, 13)), "rejected")

    def verdicts(*labelled):
        counts = (arm_validation([own], groups, labelled, 0.5) for own in runs)
        return [next(key for key, count in own.items() if count) for own in counts]

    assert len(groups) == 1 and verdicts() == ["unknown"] * 3
    assert verdicts(accepted) == ["validated", "validated", "unknown"]
    assert verdicts(accepted, rejected) == ["validated", "rejected", "rejected"]


def test_a_name_is_the_same_in_any_unicode_form(corpus, corpus_file, tmp_path):
    forms = ["mod\u00e8le", "mode\u0300le"]
    audited(corpus, tmp_path / "grid/a", "short", forms[0], farm=FARM)
    audited(corpus, tmp_path / "grid/a", "short", forms[1])
    audited(corpus, tmp_path / "grid/b", "Short", forms[1], farm=FARM)
    report, _ = pooled(corpus_file, tmp_path)
    assert (list(report["arms"]), list(report["phenomena"][0]["by_model"])) == (["short"], forms[:1])
    with pytest.raises(UserError, match="same name"):
        grid_of(AuditPlan(), [Endpoint(model=form, base_url="http://127.0.0.1:1/v1") for form in forms], tmp_path)


@pytest.mark.parametrize(
    ("description", "reason"),
    [
        ("Spam on web.app hosts, e.g. casinos. I read 12.", "Spam on web.app hosts, e.g. casinos"),
        ("Czech text\nSeen in 9 of 10.", "Czech text"),
        ("Machine translation", "Machine translation"),
        ("About 5% of the corpus is spam.", None),
        ("Is this Slovak? No.", None),
        ("word " * 60, None),
    ],
)
def test_a_question_comes_from_a_short_first_sentence(description, reason):
    question = with_question({"description": description}).get("question")
    assert question == (reason and f"Is this document bad training data for this reason: {reason}?")


def test_a_live_pipeline_without_labels_leaves_findings_unknown(cli, stack, corpus, corpus_file, tmp_path):
    audited(corpus, tmp_path / "audit", farm=FARM)
    (tmp_path / "assayline.yaml").write_text("name: audit-compare\nfindings: [audit/findings]")
    cli("publish", corpus_file)
    report = json.loads(cli("audit", "compare", "audit", "--corpus", corpus_file, "--validated", "--json").stdout)
    assert report["phenomena"][0]["validation"] == {"validity": "unknown", "finding": None, "jaccard": None}
