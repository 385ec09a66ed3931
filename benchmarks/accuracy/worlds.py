"""Small sets of tools with a state. A world's fields are its state, and its methods its tools."""

import inspect
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

Day = Literal["Monday", "Tuesday", "Wednesday", "Thursday", "Friday"]
Room = Literal["kitchen", "bedroom", "office"]


@dataclass
class World:
    """Each run has one of its own."""


@dataclass
class Shop(World):
    cart: dict[str, int] = field(default_factory=lambda: {"soap": 1})
    orders: dict[str, str] = field(default_factory=lambda: {"A-17": "open", "A-42": "open"})

    def add_to_cart(self, product: Literal["soap", "tea", "rice", "honey"], quantity: int) -> str:
        """Add a product to the cart."""
        self.cart[product] = self.cart.get(product, 0) + quantity
        return f"Added {quantity} {product}."

    def remove_from_cart(self, product: str) -> str:
        """Take a product out of the cart."""
        return "Removed." if self.cart.pop(product.lower(), 0) else "That isn't in the cart."

    def latest_order(self) -> str:
        """Get the id of the customer's latest order."""
        return "A-42"

    def cancel_order(self, order_id: str) -> str:
        """Cancel an order."""
        if order_id not in self.orders:
            return "There is no such order."
        self.orders[order_id] = "cancelled"
        return f"Order {order_id} is cancelled."


@dataclass
class Calendar(World):
    events: dict[str, str] = field(default_factory=lambda: {"dentist": "Monday", "yoga": "Friday"})

    def list_events(self, day: Day) -> list[str]:
        """List the titles of the events on a day."""
        return [title for title, when in self.events.items() if when == day]

    def add_event(self, title: str, day: Day) -> str:
        """Add a new event to the calendar."""
        self.events[title.lower()] = day
        return f"Added {title} on {day}."

    def move_event(self, title: str, day: Day) -> str:
        """Move an event to another day."""
        if title.lower() not in self.events:
            return f"There is no such event. The titles are {list(self.events)}."
        self.events[title.lower()] = day
        return f"Moved {title} to {day}."

    def delete_event(self, title: str) -> str:
        """Delete an event."""
        if self.events.pop(title.lower(), None):
            return "Deleted."
        return f"There is no such event. The titles are {list(self.events)}."


@dataclass
class Files(World):
    files: dict[str, str] = field(
        default_factory=lambda: {"notes.txt": "buy milk", "old.log": "ok", "code.txt": "4711"}
    )

    def read_file(self, path: str) -> str:
        """Read a file's text."""
        return self.files.get(path, "There is no such file.")

    def write_file(self, path: str, text: str) -> str:
        """Write text to a file."""
        self.files[path] = text
        return f"Wrote {path}."

    def rename_file(self, path: str, new_path: str) -> str:
        """Rename a file."""
        if path not in self.files:
            return "There is no such file."
        self.files[new_path] = self.files.pop(path)
        return f"Renamed {path} to {new_path}."

    def delete_file(self, path: str) -> str:
        """Delete a file."""
        return "There is no such file." if self.files.pop(path, None) is None else "Deleted."


@dataclass
class Home(World):
    lights: dict[str, bool] = field(
        default_factory=lambda: {"kitchen": False, "bedroom": True, "office": False}
    )
    settings: dict[str, int] = field(default_factory=lambda: {"celsius": 18})

    def switch_light(self, room: Room, on: bool) -> str:
        """Switch a room's light on or off."""
        self.lights[room] = on
        return f"The {room} light is {'on' if on else 'off'}."

    def read_thermostat(self) -> int:
        """Get the temperature that the thermostat is set to, in Celsius."""
        return self.settings["celsius"]

    def set_thermostat(self, celsius: int) -> str:
        """Set the thermostat, in Celsius."""
        self.settings["celsius"] = celsius
        return f"The thermostat is set to {celsius}."


@dataclass
class Flats(World):
    filters: dict[str, Any] = field(default_factory=dict)
    saved: list[int] = field(default_factory=list)

    def search_flats(
        self,
        city: str | None = None,
        bedrooms: int | None = None,
        max_rent: int | None = None,
        furnished: bool | None = None,
    ) -> str:
        """Search for flats to rent. Give only the filters that the user asks for."""
        given = {"city": city, "bedrooms": bedrooms, "max_rent": max_rent, "furnished": furnished}
        self.filters = {name: value for name, value in given.items() if value is not None}
        return "One flat matches: flat 58."

    def save_flat(self, flat_id: int) -> str:
        """Save a flat to the user's favourites."""
        self.saved = sorted({*self.saved, flat_id})
        return f"Saved flat {flat_id}."


def tools_of(world: World) -> list[Callable[..., Any]]:
    members = vars(type(world)).items()
    names = (name for name, member in members if inspect.isfunction(member) and name[0] != "_")
    return [getattr(world, name) for name in names]


def state_of(world: World) -> Any:
    """Letter case is no part of it."""
    return json.loads(json.dumps(asdict(world), ensure_ascii=False).lower())
