"""JSON objects with attribute access."""

import json


class Record(dict):
    """A JSON object. It compares as a dict, and `run.error.code` is `run["error"]["code"]`."""

    def __getattr__(self, name):
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"no {name!r} in {self}") from None


def parse_json(text):
    return json.loads(text, object_hook=Record)
