"""The hunt for a wrong removal: whatever happens, in whatever order, the oracle finds no promise broken."""

from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from testing.hunt import histories, moves
from testing.hunt.fleet import MINUTE
from testing.hunt.rig import CALLERS, FAULTS, Rig
from testing.hunt.rules import Rules


def one_from_each(tables):
    return st.fixed_dictionaries({name: st.sampled_from(values) for name, values in tables.items()})


waits = st.sampled_from(histories.WAITS)
servers = st.integers(0, 5)


class Hunt(RuleBasedStateMachine):
    """The oracle checks each act, each mail and each minute, so the rules only have to make trouble."""

    rig = None

    @initialize(
        chosen=one_from_each(histories.SETTINGS | histories.TIMING),
        kinds=st.lists(st.sampled_from(histories.SERVER_KINDS), min_size=1, max_size=4),
        failing=st.integers(1, 3),
        controllers_work=st.booleans(),
    )
    def install(self, chosen, kinds, failing, controllers_work):
        self.rig = Rig(Rules(**chosen), kinds)
        self.rig.fleet.controllers_work = controllers_work
        self.rig.wait(20)
        moves.strike(self.rig, failing)

    @rule(fate=st.sampled_from(histories.FATES), index=servers, then=waits)
    def something_befalls_a_server(self, fate, index, then):
        moves.befall(self.rig, fate, index)
        self.rig.wait(then)

    @rule(index=servers, down=waits, up=waits, times=st.integers(1, 3))
    def a_server_flaps(self, index, down, up, times):
        moves.flap(self.rig, index, down, up, times)
        self.rig.wait(down)

    @rule(fate=st.sampled_from(histories.SURPRISES), then=waits)
    def something_happens_in_mid_removal(self, fate, then):
        self.rig.surprise(fate)
        self.rig.wait(then)

    @rule(service=st.sampled_from(Rig.SERVICES), minutes=st.integers(1, 30), then=waits)
    def a_service_goes_down(self, service, minutes, then):
        moves.suffer_outage(self.rig, service, minutes * MINUTE)
        self.rig.wait(then)

    @rule(caller=st.sampled_from(CALLERS), calls=st.integers(0, 30), fault=st.sampled_from(FAULTS), then=waits)
    def a_call_fails(self, caller, calls, fault, then):
        self.rig.sabotage(caller, calls, fault)
        self.rig.wait(then)

    @rule(minutes=st.sampled_from([4, 0, 20]))
    def someone_pauses_or_resumes(self, minutes):
        self.rig.pause(minutes * MINUTE)

    @rule(move=st.sampled_from([moves.queue_pods, moves.refill]), number=servers)
    def demand_changes(self, move, number):
        move(self.rig, number)

    @rule(move=st.sampled_from([Rig.sound_alarm, Rig.abort_executions, Rig.reset_breaker, moves.toggle_controllers]))
    def someone_meddles(self, move):
        move(self.rig)

    def teardown(self):
        if self.rig:
            histories.run_out(self.rig)


TestHunt = Hunt.TestCase
TestHunt.settings = settings(
    max_examples=40,
    stateful_step_count=14,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.generate, Phase.shrink],
)


@pytest.mark.slow
def test_the_soaks_histories_reach_every_act_and_break_no_promise():
    tally = sum(map(histories.play, range(60)), Counter())
    assert tally.keys() >= {"cordon", "quarantine", "delete-claim", "terminate", "delete-node", "closing mails"}
    assert tally["breaker trips"]


def test_a_seed_plays_the_same_history_again():
    first, second = [], []
    assert histories.play(7, trace=first) == histories.play(7, trace=second)
    assert first == second
