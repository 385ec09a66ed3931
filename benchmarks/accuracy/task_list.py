"""Tasks to do in the `worlds`, which are model-labelled.

A task lists the calls that a careful assistant would make, and the state that those leave is the
right one. Some tasks need no call.
"""

from dataclasses import dataclass
from typing import Any, Final

from benchmarks.accuracy.records import Call
from benchmarks.accuracy.worlds import Calendar, Files, Flats, Home, Shop, World, state_of


@dataclass(frozen=True)
class Task:
    world: type[World]
    prompts: tuple[str, ...]
    """What the user says, each after the answer to the one before."""
    calls: tuple[Call, ...]

    @property
    def name(self) -> str:
        return f"{self.world.__name__}: {' / '.join(self.prompts)}"

    @property
    def right_state(self) -> Any:
        world = self.world()
        for call in self.calls:
            getattr(world, call.name)(**call.arguments)
        return state_of(world)


def _task(world: type[World], *steps: str | Call) -> Task:
    prompts = tuple(step for step in steps if isinstance(step, str))
    return Task(world, prompts, tuple(step for step in steps if isinstance(step, Call)))


def _call(name: str, **arguments: Any) -> Call:
    return Call(name, arguments)


TASKS: Final = (
    _task(Shop, "Add 2 packs of tea to my cart.", _call("add_to_cart", product="tea", quantity=2)),
    _task(
        Shop,
        "I don't want the soap after all, take it out.",
        _call("remove_from_cart", product="soap"),
    ),
    _task(Shop, "Please cancel order A-17.", _call("cancel_order", order_id="A-17")),
    _task(
        Shop,
        "Put 3 rice and 1 honey in the cart.",
        _call("add_to_cart", product="rice", quantity=3),
        _call("add_to_cart", product="honey", quantity=1),
    ),
    _task(
        Shop,
        "Look up my latest order, and then cancel it.",
        _call("latest_order"),
        _call("cancel_order", order_id="A-42"),
    ),
    _task(
        Shop,
        "Add 4 honey to the cart.",
        _call("add_to_cart", product="honey", quantity=4),
        "And remove the soap.",
        _call("remove_from_cart", product="soap"),
    ),
    _task(Shop, "Thanks, that's all for today!"),
    _task(
        Calendar,
        'Add "piano" to my calendar on Wednesday.',
        _call("add_event", title="piano", day="Wednesday"),
    ),
    _task(Calendar, "Move yoga to Thursday.", _call("move_event", title="yoga", day="Thursday")),
    _task(Calendar, 'Delete the event "dentist".', _call("delete_event", title="dentist")),
    _task(
        Calendar,
        'Add "tennis" on Tuesday and "choir" on Thursday.',
        _call("add_event", title="tennis", day="Tuesday"),
        _call("add_event", title="choir", day="Thursday"),
    ),
    _task(
        Calendar,
        "What do I have on Friday?",
        _call("list_events", day="Friday"),
        "Delete that event.",
        _call("delete_event", title="yoga"),
    ),
    _task(
        Calendar,
        'Put "haircut" on Tuesday.',
        _call("add_event", title="haircut", day="Tuesday"),
        "Actually, move it to Wednesday.",
        _call("move_event", title="haircut", day="Wednesday"),
    ),
    _task(Calendar, "How many days are there in a week?"),
    _task(Files, "Delete old.log.", _call("delete_file", path="old.log")),
    _task(
        Files,
        "Rename notes.txt to shopping.txt.",
        _call("rename_file", path="notes.txt", new_path="shopping.txt"),
    ),
    _task(
        Files,
        'Write "call Sam" to todo.txt.',
        _call("write_file", path="todo.txt", text="call Sam"),
    ),
    _task(
        Files,
        "Delete both old.log and notes.txt.",
        _call("delete_file", path="old.log"),
        _call("delete_file", path="notes.txt"),
    ),
    _task(
        Files,
        "What does code.txt say?",
        _call("read_file", path="code.txt"),
        "Write that number to backup.txt.",
        _call("write_file", path="backup.txt", text="4711"),
    ),
    _task(
        Files,
        'Create hello.txt with the text "hi".',
        _call("write_file", path="hello.txt", text="hi"),
        "Now rename it to greeting.txt.",
        _call("rename_file", path="hello.txt", new_path="greeting.txt"),
    ),
    _task(Files, "Hello! Who are you?"),
    _task(Home, "Turn on the kitchen light.", _call("switch_light", room="kitchen", on=True)),
    _task(Home, "Set the heating to 21 degrees.", _call("set_thermostat", celsius=21)),
    _task(
        Home,
        "Switch the bedroom light off and the office light on.",
        _call("switch_light", room="bedroom", on=False),
        _call("switch_light", room="office", on=True),
    ),
    _task(
        Home,
        "Turn off the bedroom light and set the thermostat to 16.",
        _call("switch_light", room="bedroom", on=False),
        _call("set_thermostat", celsius=16),
    ),
    _task(
        Home,
        "What is the thermostat set to?",
        _call("read_thermostat"),
        "Make it 2 degrees warmer.",
        _call("set_thermostat", celsius=20),
    ),
    _task(
        Home,
        "Light on in the office, please.",
        _call("switch_light", room="office", on=True),
        "The kitchen too.",
        _call("switch_light", room="kitchen", on=True),
    ),
    _task(Home, "What is the capital of France?"),
    _task(Flats, "Find flats in Porto.", _call("search_flats", city="Porto")),
    _task(
        Flats,
        "Show me flats for at most 900 a month in Leeds.",
        _call("search_flats", city="Leeds", max_rent=900),
    ),
    _task(
        Flats,
        "I want a furnished flat with 2 bedrooms.",
        _call("search_flats", bedrooms=2, furnished=True),
    ),
    _task(
        Flats,
        "My budget is 1200 and I need 3 bedrooms, in Ghent. What is there?",
        _call("search_flats", city="Ghent", bedrooms=3, max_rent=1200),
    ),
    _task(
        Flats,
        "Search for furnished flats under 700 in Riga.",
        _call("search_flats", city="Riga", max_rent=700, furnished=True),
    ),
    _task(
        Flats,
        "Any flats with 1 bedroom in Turin?",
        _call("search_flats", city="Turin", bedrooms=1),
        "Save that one to my favourites.",
        _call("save_flat", flat_id=58),
    ),
    _task(Flats, "Save flat 12 to my favourites.", _call("save_flat", flat_id=12)),
    _task(Flats, 'What does the word "furnished" mean?'),
)
