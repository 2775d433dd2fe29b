import ctypes
import logging
import os

from headgate_plugin import Operator, PortOutput

EDITION = int("edition-0001"[8:])


class Puppet(Operator):
    name = "puppet"
    state_version = 2 if EDITION == 9999 else 1
    outputs = {"side": {"schema": {"id": "int"}}}
    options_schema = {"properties": {"step": {"type": "integer", "default": 1}}}

    @classmethod
    def check(cls, options):
        if options["step"] == 0:
            raise ValueError("a step of 0 goes nowhere")

    def migrate(self, version, state):
        raise ValueError("this edition starts afresh")

    def process(self, event, port):
        match event.get("do"):
            case None:
                self.state["count"] = self.state.get("count", 0) + self.options["step"]
                yield {**event, "n": self.state["count"], "edition": EDITION}
            case "side":
                yield PortOutput(event, port="side")
            case "make":
                yield {"made": True}
            case "later":
                self.state["due"] = self.now + 1
                self.set_timer(self.state["due"])
            case "report":
                self.count("reports", 2)
                logging.warning("a word from the puppet")
            case "print":
                print("printed by the puppet")
            case "astray":
                yield PortOutput(event, port="nowhere")
            case "garble":
                yield {"cut": object()}
            case "segfault":
                ctypes.string_at(1)
            case "abort":
                os.abort()
            case "spin":
                while True:
                    pass
            case "hog":
                hoard = []
                while True:
                    hoard.append(bytes(1 << 24))
            case _:
                raise ValueError("not this one")

    def timer(self):
        if "due" in self.state and self.state["due"] <= self.now:
            del self.state["due"]
            yield {"woke": True}
        self.set_timer(self.state.get("due"))

    def finish(self):
        yield {"total": self.state.get("count", 0)}
