import pytest

from repo_checkpointer import Ledger

from .interrupts import Campaign, Points, interrupt_at_points

# Python only reports an interrupt that strikes inside a finalizer.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


def test_ctrl_c_at_any_point_leaves_nothing_locked_or_running_and_repeats_nothing(location):
    assert interrupt_at_points(location, rounds=3, seed=0) >= 12


def test_ctrl_c_all_through_a_guarded_call_never_leaves_it_running_on_postgres(new_location):
    campaign = Campaign(new_location("postgres"))
    count = campaign.points_in(campaign.call)
    came = [campaign.interrupt(campaign.call, Points(point)) for point in range(1, count, count // 30)]
    campaign.finish()
    assert sum(came) >= 20


def test_the_error_of_a_body_that_runs_code_without_a_module_reaches_its_caller(folder):
    pay = Ledger(folder).once(lambda: eval("1 / 0", {"__name__": None}), name="pay", key=lambda: "order-17")
    with pytest.raises(ZeroDivisionError):
        pay()
