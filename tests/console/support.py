"""An HTTP client for the console that parses pages and submits their forms."""

from dataclasses import dataclass, field
from html.parser import HTMLParser

import httpx2

XSS_PAYLOAD = "<img src=x onerror=alert(1)>\"'</textarea></title><script>alert(2)</script>{{7*7}}"


@dataclass
class Form:
    action: str
    fields: dict[str, list[str]] = field(default_factory=dict)


class Page(HTMLParser):
    def __init__(self, response):
        super().__init__()
        self.response = response
        self.status = response.status_code
        self.source = response.text
        self.elements = []
        self.forms = []
        self._text_parts = []
        self._open_control = None  # The name of the select or textarea that is open.
        self.feed(self.source)
        self.text = " ".join(" ".join(self._text_parts).split())

    def find_all(self, tag, **expected):
        """Return the attributes of each `tag` element that has the `expected` attributes."""
        return [
            element_attributes
            for name, element_attributes in self.elements
            if name == tag and expected.items() <= element_attributes.items()
        ]

    def list_links(self, prefix=""):
        return [href for a in self.find_all("a") if (href := a.get("href", "")).startswith(prefix)]

    def get_form(self, action):
        return next(form for form in self.forms if form.action == action)

    def handle_starttag(self, tag, attributes):
        values = dict(attributes)
        self.elements.append((tag, values))
        if tag == "form":
            self.forms.append(Form(values.get("action", "")))
        elif tag == "input" and ("checked" in values or values["type"] != "checkbox"):
            self.forms[-1].fields.setdefault(values["name"], []).append(values.get("value") or "")
        elif tag in ("select", "textarea"):
            self._open_control = values["name"]
        elif tag == "option" and self._open_control:
            fields = self.forms[-1].fields
            if "selected" in values or self._open_control not in fields:
                fields[self._open_control] = [values["value"] or ""]

    def handle_endtag(self, tag):
        if tag in ("select", "textarea"):
            self._open_control = None

    def handle_data(self, data):
        self._text_parts.append(data)
        if self._open_control and self.lasttag == "textarea":
            text = data.replace("\r\n", "\n").removeprefix("\n")
            self.forms[-1].fields[self._open_control] = [text.replace("\n", "\r\n")]


class Console:
    """A console client with its own cookie jar."""

    def __init__(self, url):
        self.url = url
        self.http = httpx2.Client(base_url=url, timeout=30, trust_env=False, verify=False)

    def get(self, path, /, **params):
        return Page(self.http.get(path, params=params or None))

    def post(self, path, headers=None, /, **fields):
        headers = {"Origin": self.url} if headers is None else headers
        return Page(self.http.post(path, data=fields, headers=headers))

    def submit(self, page, action, /, **overrides):
        """Post the form of `page` for `action`, with `overrides` applied to its fields."""
        return self.post(action, **page.get_form(action).fields | overrides)
