"""CSV and OCP Test and Validation output."""

import csv
import io
import json

import pytest

from qualify.files import read_record
from qualify.report.ocp import to_ocp
from qualify.report.spreadsheet import records_to_csv, to_csv
from tests.support.commands import qualify
from tests.support.fleets import finding, host_record, rack_record


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))


def test_a_csv_has_every_measurement_with_its_limits(failed, tmp_path):
    assert qualify("export", failed, "--out", tmp_path / "out.csv").status == 0
    assert (tmp_path / "out.csv").read_bytes().startswith(b'\xef\xbb\xbf"run_id"')
    rows = rows_of((tmp_path / "out.csv").read_text())
    assert len(rows) == sum(len(check.measurements) for check in read_record(failed).checks)
    wrong = next(row for row in rows if (row["name"], row["part"]) == ("wrong_sms", "gpu2"))
    assert [wrong[key] for key in ("value", "at_most", "outcome", "source")] == ["1", "0.0", "fail", "simulated"]


@pytest.mark.parametrize("formula", ["=1+1", "+1", "-1+cmd", "@SUM(A1)", "\t=1", " =1", "\r=1", "\uff1d1", "a;=1"])
def test_no_text_becomes_a_formula_and_numbers_stay_numbers(formula):
    text = to_csv(["text", "number"], [{"text": formula, "number": -1.5}])
    (row,) = rows_of(text)
    assert row["number"] == "-1.5" and row["text"].rpartition(";")[2].startswith("'")


def test_a_racks_findings_come_once_and_its_hosts_runs_too():
    own = host_record("r-tray01", 0, finding("sdc", "gpu1"))
    rack = rack_record("r", 0, finding("sdc", "tray01/gpu1"), hosts=[own])
    assert [row["part"] for row in rows_of(records_to_csv([rack], "findings"))] == ["tray01/gpu1"]
    assert [(row["host"], row["verdict"]) for row in rows_of(records_to_csv([rack], "runs"))] == [
        ("r", "fail"),
        ("r-tray01", "fail"),
    ]


def test_ocp_output_has_a_step_for_each_check_and_a_diagnosis_on_the_part(failed):
    lines, record = qualify("export", failed, "--format", "ocp").stdout.splitlines(), read_record(failed)
    artifacts = list(map(json.loads, lines))
    assert [each["sequenceNumber"] for each in artifacts] == list(range(len(lines)))
    assert artifacts[0]["schemaVersion"] == {"major": 2, "minor": 0}
    assert artifacts[1]["timestamp"].startswith(f"{record.started_at:%Y-%m-%dT%H:%M:%S}")
    assert artifacts[-1]["testRunArtifact"]["testRunEnd"] == {"status": "COMPLETE", "result": "FAIL"}
    start, steps = (
        artifacts[1]["testRunArtifact"]["testRunStart"],
        [each.get("testStepArtifact", {}) for each in artifacts],
    )
    assert start["parameters"]["source"] == "simulated"
    assert [s["testStepStart"]["name"] for s in steps if "testStepStart" in s] == [
        check.name for check in record.checks
    ]
    hardware = {each["hardwareInfoId"]: each for each in start["dutInfo"]["hardwareInfos"]}
    (sdc,) = [s["diagnosis"] for s in steps if s.get("diagnosis", {}).get("verdict") == "sdc"]
    assert (sdc["type"], sdc["subcomponent"]["name"]) == ("FAIL", "sm57")
    assert hardware[sdc["hardwareInfoId"]]["serialNumber"] == record.gpus[2].serial
    bandwidth = next(s["measurement"] for s in steps if s.get("measurement", {}).get("name") == "bandwidth")
    assert bandwidth["validators"] == [{"type": "GREATER_THAN_OR_EQUAL", "value": 4500}]


@pytest.mark.parametrize(
    ("verdict", "end"), [("warn", ["COMPLETE", "PASS"]), ("incomplete", ["ERROR", "NOT_APPLICABLE"])]
)
def test_only_a_run_that_is_fit_for_work_is_an_ocp_pass(verdict, end):
    last = json.loads(to_ocp(host_record("a", verdict=verdict)).splitlines()[-1])
    assert list(last["testRunArtifact"]["testRunEnd"].values()) == end


def test_an_export_refuses_to_overwrite_a_record_or_to_mix_runs_in_one_ocp_file(failed):
    assert qualify("export", failed, "--out", failed / "record.json").is_refusal("overwrite")
    assert qualify("export", failed, failed, "--format", "ocp").is_refusal("one run")
