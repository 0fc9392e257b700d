"""docs/timeline.md and docs/recipes.md give the minutes that their drills show."""

import re

import pytest

from gpu_backstop_config.settings_file import load_one_cluster
from gpu_backstop_drill import observations, verdict
from gpu_backstop_drill.own_settings import with_settings
from gpu_backstop_drill.scenario import read_scenario
from tests.paths import ROOT
from tests.tools.drill.worlds import world_of

TIMELINE = (ROOT / "docs/timeline.md").read_text()
RECIPES = (ROOT / "docs/recipes.md").read_text()
RECIPE_FILES = sorted((ROOT / "examples/recipes").glob("*.yaml"))


class Outcome:
    def __init__(self, scenario):
        with world_of(scenario) as world:
            world.finish()
            assert verdict.failures(world) == []
            self.seen = observations.as_json(world)
        self.paged = next((alert["minute"] for alert in self.seen["alerts"] if alert["action_needed"]), None)
        self.gone = {name for name, fate in self.seen["nodes"].items() if fate["removed_by"]}

    def mail(self, kind):
        return next(mail["minute"] for mail in self.seen["mails"] if mail["kind"] == kind)

    def removed(self, names, by="backstop"):
        """The one minute at which they all went."""
        fates = [self.seen["nodes"][name] for name in names.split()]
        assert {fate["removed_by"] for fate in fates} == {by}
        (minute,) = {fate["removed_minute"] for fate in fates}
        return minute


def example(name):
    assert f"(../examples/scenarios/{name}.yaml)" in TIMELINE
    return Outcome(read_scenario(ROOT / f"examples/scenarios/{name}.yaml"))


def recipe(name):
    settings = load_one_cluster(ROOT / f"examples/recipes/{name}.yaml", {})
    return Outcome(with_settings(read_scenario(ROOT / f"examples/recipes/drills/{name}.yaml"), settings))


def assert_says(page, *phrases):
    text = " ".join(page.split())
    assert [phrase for phrase in phrases if phrase not in text] == []


def test_the_timeline_of_a_blocked_pool():
    it = example("blocked-pool")
    assert (it.mail("incident"), it.paged) == (it.removed("gpu-1 gpu-2 gpu-3"), None)
    assert_says(
        TIMELINE, f"| {it.mail('incident')} | The node is **overdue**", f"| {it.mail('clear')} | The next round"
    )


@pytest.mark.slow
class TestTheOtherCases:
    def test_karpenter_copes(self):
        it = example("karpenter-copes")
        assert it.seen["mails"] == []
        assert_says(TIMELINE, f"Karpenter removes them at minute {it.removed('gpu-1 gpu-2', by='karpenter')}.")

    def test_karpenter_is_dead(self):
        it = example("karpenter-down")
        assert it.seen["nodes"]["gpu-1"]["stopped_minute"] == it.paged
        assert_says(
            TIMELINE,
            f"NodeClaim at {it.removed('gpu-1')} stops nothing. At {it.paged} the backstop terminates",
            f"The incident closes at {it.mail('clear')}.",
        )

    def test_more_nodes_follow(self):
        it = example("staggered")
        assert_says(
            TIMELINE,
            f"At {it.removed('gpu-1 gpu-2 gpu-3 gpu-4')}, three nodes",
            f"so it goes at {it.removed('gpu-5')}. The all-clear comes at {it.mail('clear')}.",
        )

    def test_a_blackout(self):
        it = example("blackout")
        assert_says(TIMELINE, f"at minute {it.paged}. The nodes still go at {it.removed('gpu-1 gpu-2 gpu-3')}.")

    def test_a_node_flaps(self):
        it = example("flapping")
        assert_says(
            TIMELINE,
            f"so it is overdue at {it.mail('incident')}.",
            f"It goes at {it.removed('gpu-1')}, and the all-clear comes at {it.mail('clear')}.",
        )

    def test_a_node_is_held(self):
        it = example("holds")
        assert_says(TIMELINE, f"a **notice** at {it.mail('notice')},", f"The node goes at {it.removed('gpu-1')}.")

    def test_a_broken_gpu(self):
        it = example("ready-but-useless")
        assert (it.mail("notice"), it.gone) == (it.paged, set())
        assert_says(TIMELINE, f"A notice pages you at {it.paged},")


def test_the_page_shows_each_recipe_as_its_file_has_it():
    after_the_address = [path.read_text().partition("\n\n")[2] for path in RECIPE_FILES]
    assert sorted(re.findall(r"```yaml\n(.*?)```", RECIPES, re.DOTALL)) == sorted(after_the_address)


def test_an_inference_pool():
    it = recipe("inference")
    assert it.gone == {"serve-1", "serve-2"}
    assert "not removed" in it.seen["mails"][-1]["subject"]
    assert_says(
        RECIPES, f"removed at minute {it.removed('serve-1 serve-2')}, and nobody", f"paged at {it.paged}, and those"
    )


def test_a_reserved_training_pool():
    it = recipe("reserved-training")
    assert it.gone == {"train-1", "train-3"}
    assert [(mark["node"], mark["marked"]) for mark in it.seen["marks"]] == [("train-2", True)]
    assert_says(
        RECIPES, f"removed at minute {it.removed('train-1 train-3')}. A third", f"and you are paged at {it.paged}."
    )


def test_node_groups():
    it = recipe("node-groups")
    assert [(change["minute"], change["value"]) for change in it.seen["pool_changes"]] == [(it.paged, "suspended")]
    assert_says(
        RECIPES, f"terminated at minute {it.removed('gpu-1 gpu-11')}.", f"so at {it.paged} the group is [capped]"
    )
