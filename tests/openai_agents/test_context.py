"""A resume skips the tools that have run, and puts back what they changed in the context."""

import asyncio
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest
from agents import RunContextWrapper, function_tool
from pydantic import BaseModel

from .kit import agent, pays
from .test_runs import Outage, fails_once


class Cart:
    def __init__(self, **fields):
        vars(self).update(fields)


@dataclass
class Order:
    made_at: int = 0
    paid: list = field(default_factory=list)


class Account(BaseModel):
    total: int = 0


def changing(change, *turns, **options):
    @function_tool(failure_error_function=None, **options)
    async def refund(wrapper: RunContextWrapper, amount: int) -> str:
        change(wrapper.context, amount)
        return "ok"

    return agent([refund], *turns)


async def resumed(session, change, first, second):
    support = changing(change, pays(1), pays(2), fails_once(pays(4)), "Done")
    with pytest.raises(Outage):
        await session.run(support, "Pay.", context=first)
    await session.run(support, context=second)
    return second


@pytest.mark.parametrize(
    ("around", "inside"),
    [
        (lambda cart: cart, lambda context: context),
        (lambda cart: Cart(cart=cart, lock=asyncio.Lock()), lambda context: context.cart),
        (lambda cart: {"user": SimpleNamespace(cart=cart)}, lambda context: context["user"].cart),
        (lambda cart: Order(paid=[cart]), lambda context: context.paid[0]),
    ],
)
async def test_changes_inside_a_plain_object_are_put_back(session, around, inside):
    def change(context, amount):
        cart = inside(context)
        cart._paid.append(amount)
        cart.total += amount
        vars(cart).pop("coupon", None)

    first, second = (Cart(_paid=[], total=0, coupon="A", made_at=time) for time in (900, 905))
    await resumed(session, change, around(first), around(second))
    assert vars(second) == {"_paid": [1, 2, 4], "total": 7, "made_at": 905}


async def test_what_the_program_holds_of_the_context_is_changed_too(session):
    def change(context, amount):
        context["order"].paid.append(amount)
        context["account"].total += amount

    paid, account = [], Account()
    first = {"order": Order(900), "account": Account()}
    await resumed(session, change, first, {"order": Order(905, paid), "account": account})
    assert (paid, account.model_dump(exclude_unset=True)) == ([1, 2, 4], {"total": 7})


@pytest.mark.parametrize("size", [199, 500])
async def test_a_large_dict_is_put_back_too(session, size):
    def change(context, amount):
        context.stock[f"paid {amount}"] = amount

    stock = dict.fromkeys(map(str, range(size)), 0)
    await resumed(session, change, Cart(stock=stock.copy()), Cart(stock=stock))
    assert (len(stock), sum(stock.values())) == (size + 3, 7)


async def test_a_value_that_was_replaced_is_not_changed(session):
    def change(context, amount):
        context["order"] = Order(amount, [*context["order"].paid, amount])

    default = Order()
    context = await resumed(session, change, {"order": default}, {"order": default})
    assert (default, context) == (Order(), {"order": Order(4, [1, 2, 4])})


async def test_what_other_runs_did_to_a_shared_object_is_not_undone(session):
    def change(context, amount):
        context["paid"].append(amount)
        context["bank"].total += amount

    async def is_large(_, arguments, __):
        return arguments["amount"] > 1

    paid, bank = [], Cart(total=0)
    support = changing(change, pays(1), pays(2), "Done", needs_approval=is_large)
    result = await session.run(support, "Pay.", context={"paid": paid, "bank": bank})
    change({"paid": paid, "bank": bank}, 10)
    await session.approve(result.interruptions[0])
    await session.run(support, context={"paid": paid, "bank": bank})
    assert (paid, bank.total) == ([1, 10, 2], 13)


async def test_the_state_of_a_client_or_a_lock_is_left_alone(session):
    def change(context, amount):
        if amount == 1:
            context.lock._locked = context.client.is_open = True

    first, second = (Cart(lock=asyncio.Lock(), client=Cart(socket=object(), is_open=False)) for _ in "12")
    await resumed(session, change, first, second)
    assert not second.lock.locked() and not second.client.is_open


async def test_a_change_that_cannot_be_stored_is_named_by_the_resume(session, caplog):
    await resumed(session, lambda context, amount: context.paid.append(Cart()), Order(), Order())
    assert "context.paid" in caplog.text and "dataclass" in caplog.text


@pytest.mark.filterwarnings("ignore:Secret")
async def test_a_key_that_only_its_name_gives_away_stays_out_of_git(session, folder):
    key = "a1B2c3D4e5" * 4

    def change(context, amount):
        if amount == 1:
            context.user.aws_secret_access_key = key

    context = await resumed(session, change, Cart(user=Cart()), Cart(user=Cart()))
    assert context.user.aws_secret_access_key == key
    assert key not in (folder / "threads/s/run/journal.jsonl").read_text()
