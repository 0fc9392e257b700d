"""The schema, the example and the manual's generated tables against the code."""

import json
import re

import pytest
import yaml
from jsonschema import Draft202012Validator

from docs.generate import generated
from gpu_backstop.core.policy import BreakerPolicy, OwnCondition
from gpu_backstop.settings import Settings, Vpc
from gpu_backstop_config.schema import file_schema
from gpu_backstop_config.settings_file import load_settings
from tests.paths import ROOT

PAGE = (ROOT / "docs/settings.md").read_text()
ROWS = dict(re.findall(r"^\| \[?`([a-z_.]+)`\S* \| ([^|]*) \|", PAGE, re.MULTILINE))
EXAMPLE = (ROOT / "examples/backstop.yaml").read_text()
SAMPLES = [EXAMPLE, re.sub(r"^# (vpc|  )", r"\1", EXAMPLE, flags=re.MULTILINE)]
SAMPLES += [(ROOT / "examples/training-and-inference.yaml").read_text()]
SAMPLES += re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)


def test_the_generated_parts_of_the_manual_are_up_to_date():
    for path, content in generated().items():
        assert path.read_text() == content, f"docs/{path.name} is stale. Run: .venv/bin/python docs/generate.py"


def test_the_published_schema_is_the_models():
    published = json.loads((ROOT / "docs/backstop.schema.json").read_text())
    assert published == file_schema(), "Run: .venv/bin/python docs/generate.py"
    Draft202012Validator.check_schema(published)


@pytest.mark.parametrize("text", SAMPLES, ids=range(len(SAMPLES)))
def test_the_schema_and_the_loader_accept_every_sample(text, tmp_path):
    Draft202012Validator(file_schema()).validate(yaml.safe_load(text))
    (tmp_path / "backstop.yaml").write_text(text)
    assert load_settings(tmp_path / "backstop.yaml", {"cluster": "prod", "email": "oncall@example.com"})


@pytest.mark.parametrize(
    "text",
    ["dryrun: true", "scope: cpu", "settle: 5", "breaker: {percentage: 101}", "clusters: [{cluster: a, vpcs: 1}]"],
)
def test_the_schema_refuses_mistakes(text):
    assert not Draft202012Validator(file_schema()).is_valid(yaml.safe_load(text))


def test_the_page_lists_every_key():
    nested = {f"breaker.{key}" for key in BreakerPolicy.model_fields} | {f"vpc.{key}" for key in Vpc.model_fields}
    assert set(ROWS) == {*Settings.model_fields, *nested, *OwnCondition.model_fields} - {"breaker", "vpc"}
    assert "`clusters`" in PAGE


def test_the_page_gives_the_real_defaults():
    defaults = Settings(cluster="prod", emails="a@example.com").model_dump(mode="json", exclude={"cluster", "emails"})
    defaults |= {f"breaker.{key}": value for key, value in defaults.pop("breaker").items()}
    defaults |= OwnCondition(type="Hot").model_dump(exclude={"type"})
    stated = {key: yaml.safe_load(cell.strip("`")) for key, cell in ROWS.items() if cell.startswith("`")}
    stated["status"] = str(stated["status"])  # YAML reads True as a boolean
    assert stated == {key: value for key, value in defaults.items() if value not in (None, [], {})}
