"""The Prometheus rules in examples/, run by promtool."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

RULES = Path(__file__).parents[2] / "examples" / "prometheus-rules.yml"
UP = {'zenzip_up{instance="a"}': 1}
ETL = {
    'zenzip_trouble{instance="a",kind="failing"}': 1,
    'zenzip_trouble{instance="b",kind="failing"}': 1,
    'zenzip_schedule_trouble{instance="a",schedule="etl",kind="failing"}': 1,
    'zenzip_schedule_trouble{instance="b",schedule="etl",kind="failing"}': 1,
}
ETL_ALERT = 'alertname="ZenzipTrouble",kind="failing",schedule="etl"'


def promtool(*arguments):
    program = shutil.which("promtool") or pytest.skip("it needs promtool")
    result = subprocess.run([program, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_rules_are_valid():
    promtool("check", "rules", RULES)


@pytest.mark.parametrize(
    ("series", "alerts"),
    [
        (UP | {'zenzip_trouble{kind="failing"}': 0, 'zenzip_up{instance="b"}': 0}, []),
        (UP | ETL, [ETL_ALERT]),
        (
            UP | ETL | {'zenzip_trouble{instance="a",kind="failing"}': 2},
            [ETL_ALERT, 'alertname="ZenzipTrouble",kind="failing"'],
        ),
        (
            UP | {'zenzip_trouble{kind="no_process"}': 1},
            ['alertname="ZenzipTrouble",kind="no_process"'],
        ),
        ({"zenzip_up": 0}, ['alertname="ZenzipDown"']),
        ({"up": 0}, ['alertname="ZenzipDown"']),
        (
            UP | {'zenzip_schedule_unknown{schedule="elt"}': 1},
            ['alertname="ZenzipUnknownSchedule",schedule="elt"'],
        ),
    ],
)
def test_which_alerts_fire(tmp_path, series, alerts):
    firing = {
        "expr": 'sum by (alertname, kind, schedule) (ALERTS{alertstate="firing"})',
        "eval_time": "20m",
        "exp_samples": [{"labels": f"{{{labels}}}", "value": 1} for labels in alerts],
    }
    inputs = [{"series": name, "values": f"{value}+0x30"} for name, value in series.items()]
    case = {"interval": "1m", "input_series": inputs, "promql_expr_test": [firing]}
    (tmp_path / "case.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": [case]}))
    promtool("test", "rules", tmp_path / "case.yml")
