from datetime import datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_backstop.core.durations import format_duration, parse_duration, write_duration
from gpu_backstop.core.policy import Policy
from gpu_backstop.core.selectors import parse_selector, selects
from gpu_backstop.core.times import format_time, parse_time, write_time
from tests.lambdas.core.builders import at, minutes, policy


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("45m", 45),
        ("45 min", 45),
        (" 45 Minutes ", 45),
        ("1h30m", 90),
        ("1 h 30 min", 90),
        ("1.5h", 90),
        ("90s", 1.5),
        ("1d", 1440),
        ("0m", 0),
    ],
)
def test_durations_read_as_people_type_them(text, expected):
    assert parse_duration(text) == minutes(expected)


@pytest.mark.parametrize("text", ["", "45", "m", "-5m", "1h30", "5ms", "1,5h", "1e3m", "about 5m", "9999d", "1m" * 999])
def test_what_is_not_clearly_a_duration_is_refused(text):
    with pytest.raises(ValueError, match=r"not a duration|too long"):
        parse_duration(text)


@given(st.integers(0, 3650 * 86400))
def test_a_written_duration_reads_back(seconds):
    assert parse_duration(write_duration(timedelta(seconds=seconds))) == timedelta(seconds=seconds)


@given(st.text("0123456789.smhd in-\n", max_size=20) | st.text(max_size=10))
def test_any_text_is_a_duration_or_a_clear_refusal(text):
    try:
        duration = parse_duration(text)
    except ValueError as error:
        refusal = str(error)
        assert "duration" in refusal or "too long" in refusal
    else:
        assert timedelta() <= duration <= timedelta(days=3650)


@pytest.mark.parametrize(
    ("amount", "said"),
    [(-1, "0 min"), (44.9, "44 min"), (119, "119 min"), (120, "2 h"), (125, "2 h 5 min"), (2880, "2 days")],
)
def test_durations_are_said_rounded_down(amount, said):
    assert format_duration(minutes(amount)) == said


@given(st.from_regex(r"[0-9]{4}-[01][0-9]-[0-3][0-9]T[0-2][0-9]:[0-6][0-9]:00(Z|[+-][0-2][0-9]:00)?", fullmatch=True))
def test_any_time_is_read_with_its_zone_or_not_at_all(text):
    time = parse_time(text)
    assert time is None or parse_time(write_time(time)) == time


@pytest.mark.parametrize("fraction", ["", ".000001", ".999999"])
def test_a_time_is_written_in_utc_and_in_whole_seconds(fraction):
    assert write_time(datetime.fromisoformat(f"2026-12-09T03:10:59{fraction}+01:00")) == "2026-12-09T02:10:59Z"


@pytest.mark.parametrize("clock", ["02:10:00+0000", "04:40:00+0230", "01:10:00-01", "02:10:00+00:00"])
def test_a_zone_is_read_with_or_without_its_colon(clock):
    assert write_time(parse_time(f"2026-12-09T{clock}")) == "2026-12-09T02:10:00Z"
    assert parse_time(f"2026-12-09T{clock[:8]}") is None


def test_a_time_on_another_day_is_said_with_its_date():
    assert (format_time(at(45), at(0)), format_time(at(-180), at(0))) == ("02:59", "2026-12-08 23:14")


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ("team=research", True),
        ("team == research", True),
        ("team=serving", False),
        ("team!=research", False),
        ("absent!=x", True),
        ("team", True),
        ("!team", False),
        ("!absent", True),
        ("team in (serving, research)", True),
        ("team notin (serving,research)", False),
        ("absent notin (x)", True),
        ("absent in (x)", False),
        ("team in (a,research), example.com/empty=", True),
        ("team=research,absent", False),
    ],
)
def test_selectors_match_as_kubectls_do(selector, expected):
    assert selects(selector, {"team": "research", "example.com/empty": ""}) is expected


@pytest.mark.parametrize("selector", ["", "team=a,", "team: a", "team in ()", "team in a", "a=b=c", "a," * 999])
def test_a_selector_that_could_be_misread_is_refused(selector):
    with pytest.raises(ValueError, match="label selector"):
        parse_selector(selector)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"remove": ["suspect"]}, "never removed"),
        ({"alert_after": "4m"}, "between 5m and 30d"),
        ({"repeat_every": "0m"}, "between 1m and 30d"),
        ({"boot_grace": "31d"}, "between 0m and 30d"),
        ({"warn_after": "45m"}, "shorter than alert_after"),
        ({"settle": "46m"}, "longer than alert_after"),
        ({"remind_every": "14m"}, "shorter than repeat_every"),
        ({"breaker": {"min_nodes": 11}}, "above max_nodes"),
        ({"breaker": {"min_nodes": 2, "max_nodes": 1}}, "above max_nodes"),
        ({"breaker": {"percentage": 101}}, "less than or equal to 100"),
        ({"prices": {"p5.48xlarge": float("inf")}}, "finite"),
        ({"breaker": {"percentage": True}}, "must be a number"),
        ({"breaker": {"window": "59s"}}, "at least 1m"),
        ({"prices": {"p5.48xlarge": 0}}, "greater than 0"),
    ],
)
def test_settings_that_make_no_sense_are_refused(settings, cause):
    with pytest.raises(ValueError, match=cause):
        policy(**settings)


def test_a_policy_reaches_the_functions_unchanged():
    rules = policy(remove="degraded", exclude="a=b", warn_after="1h", alert_after="1h30m", breaker={"max_nodes": 1})
    assert Policy.model_validate_json(rules.model_dump_json(exclude_defaults=True)) == rules


def test_a_selector_past_the_limit_is_refused():
    with pytest.raises(ValueError, match="at most 1000"):
        parse_selector("a" * 1001)


def test_the_shortest_settings_are_taken_however_they_are_given():
    rules = policy(
        repeat_every=minutes(1),
        recovery="1m",
        remind_every="1m",
        warn_after="1m",
        exclude=None,
        breaker={"window": "1m"},
    )
    assert (rules.repeat_every, rules.exclude) == (minutes(1), ())


@pytest.mark.parametrize(
    "settings",
    [
        {"warn_after": None, "boot_grace": "30d"},
        {"remind_every": "15m"},
        {"repeat_every": "1d"},
        {"breaker": {"min_nodes": 10}},
    ],
)
def test_settings_at_the_edge_of_sense_are_taken(settings):
    assert policy(**settings).cluster == "prod"


def test_a_clusters_arn_is_not_its_name():
    with pytest.raises(ValueError, match="not its ARN"):
        Policy(cluster="arn:aws:eks:us-east-1:111122223333:cluster/prod")


@pytest.mark.parametrize(
    ("settings", "removes", "drains", "quarantines"),
    [
        ({}, True, False, False),
        ({"remove": [], "quarantine": True}, False, False, True),
        ({"remove": ["down", "no-gpu"]}, True, True, False),
        ({"remove": ["down", "no-gpu"], "quarantine": True, "dry_run": True}, False, False, False),
    ],
)
def test_the_rights_that_a_policy_needs(settings, removes, drains, quarantines):
    rules = policy(**settings)
    assert (rules.removes_nodes, rules.drains_nodes, rules.quarantines_nodes) == (removes, drains, quarantines)
