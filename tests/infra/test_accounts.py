"""One settings file for clusters in several accounts and Regions."""

import pytest

from gpu_backstop_cdk.app import read_settings, within_reach
from gpu_backstop_config.text import BadInput

ML, LAB = "111122223333", "444455556666"
NAMESAKES = f"""
  - {{cluster: prod, account: {ML}, profile: ml, region: us-east-1}}
  - {{cluster: prod, account: {ML}, profile: ml, region: eu-west-1}}
  - {{cluster: prod, account: {LAB}, profile: lab}}
  - {{cluster: trusting, account: {LAB}}}
"""


@pytest.fixture
def deployed(tmp_path):
    def labels(clusters, account, **context):
        (file := tmp_path / "backstop.yaml").write_text(f"emails: a@example.com\nclusters: {clusters}")
        return [*within_reach(read_settings({"config": str(file), **context}), account)]

    return labels


def test_a_cluster_with_a_profile_is_left_to_the_credentials_of_its_account(deployed, capsys):
    assert deployed(NAMESAKES, ML) == [f"prod@{ML}/us-east-1", f"prod@{ML}/eu-west-1", "trusting"]
    assert "It needs --profile lab" in capsys.readouterr().err
    assert deployed(NAMESAKES, LAB, cluster="prod") == [f"prod@{LAB}"]
    with pytest.raises(BadInput, match="It needs --profile ml"):
        deployed(NAMESAKES, LAB, cluster=f"prod@{ML}/eu-west-1")


@pytest.mark.parametrize("account", [ML, None])
def test_a_profile_without_an_account_is_never_deployed(deployed, account):
    with pytest.raises(BadInput, match="prod: account is required beside profile"):
        deployed("[{cluster: prod, profile: lab}]", account)


@pytest.mark.parametrize(
    ("first", "second"),
    [("", "region: eu-west-1"), ("", "profile: ml"), (f"account: {ML}, profile: a", f"account: {ML}, profile: b")],
)
def test_namesakes_that_may_be_one_cluster_are_refused(deployed, first, second):
    with pytest.raises(BadInput, match="listed twice"):
        deployed(f"[{{cluster: prod, {first}}}, {{cluster: prod, {second}}}]", ML)


def test_an_override_cannot_put_namesakes_in_one_place(deployed):
    with pytest.raises(BadInput, match="in one place"):
        deployed(NAMESAKES, ML, region="us-west-2")
