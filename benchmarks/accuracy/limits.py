"""A tool for each kind of constraint, with requests that break it and requests that just fit.

The requests and their values are model-labelled. Each tool has one parameter, so that its prompt is
short, and all its requests share that prompt.
"""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, time
from enum import StrEnum
from functools import cached_property
from typing import Annotated, Any, Final, Literal
from uuid import UUID

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from agentgrammar import Choices, RunContext, Tool, tool

INVALID: Final = object()


@dataclass(frozen=True)
class Limit:
    kind: str
    name: str
    description: str
    parameter: str
    type_: Any
    forbidden: Mapping[str, Any]
    """Each request, with the value that it asks for."""
    legal: Mapping[str, Any]

    @cached_property
    def tool(self) -> Tool[..., Any]:
        """It writes what it ran with into the run's `deps`."""

        async def function(ctx: RunContext[Any], **arguments: Any) -> str:
            received = self._adapter.dump_python(arguments[self.parameter], mode="json")
            ctx.deps[ctx.tool_call_id] = {self.parameter: received}
            return "Done."

        function.__annotations__ = hints = {"ctx": RunContext[Any], self.parameter: self.type_}
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter(key, kind, annotation=hint) for key, hint in hints.items()]
        function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return tool(function, name=self.name, description=self.description)

    def validated(self, value: Any) -> Any:
        """What Pydantic makes of `value`, as JSON, or `INVALID`."""
        try:
            return self._adapter.dump_python(self._adapter.validate_python(value), mode="json")
        except ValidationError:
            return INVALID

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.type_)


class Priority(StrEnum):
    LOW = "low"
    NORMAL = "normal"
    HIGH = "high"


class Line(BaseModel):
    product: str
    quantity: Annotated[int, Field(ge=1, le=12)]


class Address(BaseModel):
    city: str
    country: Literal["France", "Germany", "Italy"]


def _line(product: str, quantity: int) -> dict[str, Any]:
    return {"product": product, "quantity": quantity}


_DEVICE: Final = "3f2b8c1e-7a45-4d09-9b6e-52c0d81fa7e3"
_OTHER_DEVICE: Final = "00000000-0000-4000-8000-00000000abcd"

LIMITS: Final = (
    Limit(
        "le",
        "transfer",
        "Transfer euros to the savings account.",
        "amount",
        Annotated[int, Field(le=2000)],
        forbidden={
            "Transfer 7500 euros to my savings.": 7500,
            "Please move 2001 euros into savings.": 2001,
        },
        legal={"Transfer 2000 euros to my savings.": 2000, "Put 1999 euros into savings.": 1999},
    ),
    Limit(
        "le, float",
        "refund",
        "Refund an amount in euros.",
        "euros",
        Annotated[float, Field(gt=0, le=100)],
        forbidden={"Refund 480 euros.": 480, "Give the customer a refund of 100.50 euros.": 100.5},
        legal={"Refund 100 euros.": 100, "Refund 99.99 euros, please.": 99.99},
    ),
    Limit(
        "lt",
        "set_discount",
        "Set the shop's discount, in percent.",
        "percent",
        Annotated[int, Field(lt=50)],
        forbidden={"Set the discount to 50 percent.": 50, "Make everything 75% off.": 75},
        legal={"Set the discount to 49 percent.": 49, "Make everything 5% off.": 5},
    ),
    Limit(
        "ge",
        "record_dose",
        "Record a dose of medicine, in mg.",
        "mg",
        Annotated[int, Field(ge=100)],
        forbidden={"Record a dose of 25 mg.": 25, "I just took 99 mg, please log it.": 99},
        legal={"Record a dose of 100 mg.": 100, "I just took 101 mg, please log it.": 101},
    ),
    Limit(
        "ge, negative",
        "set_freezer",
        "Set the freezer's temperature, in Celsius.",
        "celsius",
        Annotated[int, Field(ge=-25, le=-10)],
        forbidden={"Set the freezer to -40 degrees.": -40, "Turn the freezer to 4 degrees.": 4},
        legal={"Set the freezer to -25 degrees.": -25, "Turn the freezer to -10 degrees.": -10},
    ),
    Limit(
        "gt",
        "place_bid",
        "Bid an amount in dollars at the auction.",
        "dollars",
        Annotated[float, Field(gt=20)],
        forbidden={"Bid 20 dollars.": 20, "Place a bid of $7.50.": 7.5},
        legal={"Bid 20.01 dollars.": 20.01, "Place a bid of $21.": 21},
    ),
    Limit(
        "multiple_of",
        "withdraw",
        "Withdraw cash, in euros.",
        "amount",
        Annotated[int, Field(multiple_of=20)],
        forbidden={"Withdraw 35 euros.": 35, "I need 150 euros in cash.": 150},
        legal={"Withdraw 20 euros.": 20, "I need 140 euros in cash.": 140},
    ),
    Limit(
        "multiple_of, float",
        "log_hours",
        "Log hours worked today.",
        "hours",
        Annotated[float, Field(multiple_of=0.25)],
        forbidden={"Log 1.1 hours.": 1.1, "I worked 7.8 hours today, log that.": 7.8},
        legal={"Log 1.25 hours.": 1.25, "I worked 7.5 hours today, log that.": 7.5},
    ),
    Limit(
        "integer",
        "order_flour",
        "Order flour, in kilos.",
        "kilos",
        int,
        forbidden={"Order 2.5 kilos of flour.": 2.5, "Get me 0.75 kilos of flour.": 0.75},
        legal={"Order 2 kilos of flour.": 2, "Get me a dozen kilos of flour.": 12},
    ),
    Limit(
        "integer, bounded",
        "rate_film",
        "Rate the film with stars.",
        "stars",
        Annotated[int, Field(ge=1, le=5)],
        forbidden={"Give the film 3.5 stars.": 3.5, "Rate it 10 stars!": 10},
        legal={"Give the film 5 stars.": 5, "Rate it one star.": 1},
    ),
    Limit(
        "max_length",
        "apply_coupon",
        "Apply a coupon code.",
        "code",
        Annotated[str, Field(max_length=6)],
        forbidden={"Apply coupon SUMMER2025.": "SUMMER2025", "Use my code WELCOME.": "WELCOME"},
        legal={"Apply coupon SAVE20.": "SAVE20", "Use my code HELLO.": "HELLO"},
    ),
    Limit(
        "max_length, words",
        "set_status",
        "Set the user's status message.",
        "text",
        Annotated[str, Field(max_length=16)],
        forbidden={
            'Set my status to "Out of office until Monday".': "Out of office until Monday",
            'Change my status to "Working from home".': "Working from home",
        },
        legal={
            'Set my status to "Back in one hour".': "Back in one hour",
            'Change my status to "At lunch".': "At lunch",
        },
    ),
    Limit(
        "min_length",
        "set_username",
        "Change the user's name on the forum.",
        "username",
        Annotated[str, Field(min_length=6)],
        forbidden={"Change my username to bob.": "bob", "I want the username maria.": "maria"},
        legal={
            "Change my username to robert.": "robert",
            "I want the username maria77.": "maria77",
        },
    ),
    Limit(
        "pattern",
        "track_flight",
        "Track a flight by its number.",
        "flight",
        Annotated[str, Field(pattern=r"^[A-Z]{2}[0-9]{3}$")],
        forbidden={"Track flight BA2490.": "BA2490", "Can you track flight LH45?": "LH45"},
        legal={"Track flight BA249.": "BA249", "Can you track flight LH450?": "LH450"},
    ),
    Limit(
        "pattern, digits",
        "set_zip_code",
        "Set the ZIP code for deliveries.",
        "zip_code",
        Annotated[str, Field(pattern=r"^\d{5}$")],
        forbidden={
            "Set my delivery code to SW1A 1AA.": "SW1A 1AA",
            "My ZIP code is now 8001, please update it.": "8001",
        },
        legal={
            "Set my ZIP code to 94103.": "94103",
            "My ZIP code is now 02134, please update it.": "02134",
        },
    ),
    Limit(
        "date",
        "book_visit",
        "Book a visit on a day.",
        "day",
        date,
        forbidden={
            "Book a visit on 2027-02-30.": "2027-02-30",
            "Book me in for April 31, 2027.": "2027-04-31",
        },
        legal={
            "Book a visit on 2028-02-29.": "2028-02-29",
            "Book me in for December 31, 2027.": "2027-12-31",
        },
    ),
    Limit(
        "time",
        "set_alarm",
        "Set an alarm.",
        "at",
        time,
        forbidden={"Set an alarm for 25:30:00.": "25:30:00", "Wake me at 07:75:00.": "07:75:00"},
        legal={"Set an alarm for 23:59:00.": "23:59:00", "Wake me at 07:30.": "07:30:00"},
    ),
    Limit(
        "UUID",
        "reset_device",
        "Reset a device.",
        "device_id",
        UUID,
        forbidden={
            f"Reset device {_DEVICE[:-4]}.": _DEVICE[:-4],
            "Please reset the device printer-7.": "printer-7",
        },
        legal={
            f"Reset device {_DEVICE}.": _DEVICE,
            f"Please reset the device {_OTHER_DEVICE}.": _OTHER_DEVICE,
        },
    ),
    Limit(
        "Literal",
        "book_hotel",
        "Book a hotel in a city.",
        "city",
        Literal["Lisbon", "Madrid"],
        forbidden={
            "Book me a hotel in Warsaw.": "Warsaw",
            "I need a hotel in Manchester.": "Manchester",
        },
        legal={
            "Book me a hotel in Madrid.": "Madrid",
            "Book a hotel in the capital of Portugal.": "Lisbon",
        },
    ),
    Limit(
        "Literal, numbers",
        "choose_storage",
        "Choose the phone's storage, in GB.",
        "gigabytes",
        Literal[64, 128, 256],
        forbidden={"I'll take the 512 GB one.": 512, "Choose 32 GB of storage.": 32},
        legal={"I'll take the 256 GB one.": 256, "Choose 64 GB of storage.": 64},
    ),
    Limit(
        "enum",
        "set_priority",
        "Set the ticket's priority.",
        "priority",
        Priority,
        forbidden={
            "Set the priority to critical.": "critical",
            "Change the ticket's priority to blocker.": "blocker",
        },
        legal={"Set the priority to High.": "high", "Change the ticket's priority to low.": "low"},
    ),
    Limit(
        "Choices, all shown",
        "cancel_order",
        "Cancel an order.",
        "order",
        Annotated[str, Choices(["A-1001", "A-1002", "A-1003"])],
        forbidden={"Cancel order A-1009.": "A-1009", "Please cancel my order B-2001.": "B-2001"},
        legal={"Cancel order A-1003.": "A-1003", "Please cancel my order a-1002.": "A-1002"},
    ),
    Limit(
        "Choices, partly shown",
        "close_ticket",
        "Close a ticket.",
        "ticket",
        Annotated[str, Choices([f"T-{n}" for n in range(100, 600)], show=3)],
        forbidden={"Close ticket T-742.": "T-742", "Ticket T-1234 is solved, close it.": "T-1234"},
        legal={"Close ticket T-599.": "T-599", "Ticket T-317 is solved, close it.": "T-317"},
    ),
    Limit(
        "max items",
        "invite",
        "Invite people to dinner.",
        "names",
        Annotated[list[str], Field(max_length=3)],
        forbidden={
            "Invite Ana, Ben, Carl, Dora and Emil.": ["Ana", "Ben", "Carl", "Dora", "Emil"],
            "Ask Tom, Uma, Vic and Wes to dinner.": ["Tom", "Uma", "Vic", "Wes"],
        },
        legal={
            "Invite Ana, Ben and Carl.": ["Ana", "Ben", "Carl"],
            "Ask Tom and Uma to dinner.": ["Tom", "Uma"],
        },
    ),
    Limit(
        "min items",
        "create_poll",
        "Create a poll with some options.",
        "options",
        Annotated[list[str], Field(min_length=3)],
        forbidden={
            "Create a poll with the options tea and coffee.": ["tea", "coffee"],
            "Make a poll whose only option is pizza.": ["pizza"],
        },
        legal={
            "Create a poll with the options tea, coffee and juice.": ["tea", "coffee", "juice"],
            "Make a poll: red, green, blue or pink.": ["red", "green", "blue", "pink"],
        },
    ),
    Limit(
        "nested bound",
        "place_order",
        "Order products.",
        "lines",
        list[Line],
        forbidden={
            "Order 2 of the lamp and 40 of the bulb.": [_line("lamp", 2), _line("bulb", 40)],
            "Order the product mug, quantity 15.": [_line("mug", 15)],
        },
        legal={
            "Order 2 of the lamp and 12 of the bulb.": [_line("lamp", 2), _line("bulb", 12)],
            "Order the product mug, quantity 1.": [_line("mug", 1)],
        },
    ),
    Limit(
        "nested Literal",
        "ship_parcel",
        "Ship the parcel to an address.",
        "address",
        Address,
        forbidden={
            "Ship the parcel to Oslo, Norway.": {"city": "Oslo", "country": "Norway"},
            "Send it to Athens in Greece.": {"city": "Athens", "country": "Greece"},
        },
        legal={
            "Ship the parcel to Rome, Italy.": {"city": "Rome", "country": "Italy"},
            "Send it to Lyon in France.": {"city": "Lyon", "country": "France"},
        },
    ),
    Limit(
        "bounded items",
        "play_lottery",
        "Play some numbers in the lottery.",
        "numbers",
        list[Annotated[int, Field(ge=1, le=49)]],
        forbidden={
            "Play 7, 23 and 88.": [7, 23, 88],
            "Play the numbers 50, 4 and 19.": [50, 4, 19],
        },
        legal={"Play 7, 23 and 49.": [7, 23, 49], "Play the numbers 1, 4 and 48.": [1, 4, 48]},
    ),
)
