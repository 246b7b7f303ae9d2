"""A schema registry's REST API, as plain HTTP, and small Avro schemas to send it."""

import json

from tests.support.http import Http


def record(*fields, name="Order", **types):
    """Each of `fields` is an int without a default. Each of `types` is a field's own JSON."""
    listed = [{"name": field, "type": "int"} for field in fields]
    listed += [{"name": field, **own} for field, own in types.items()]
    return json.dumps({"type": "record", "name": name, "fields": listed})


OPTIONAL = {"type": "int", "default": 0}


def reference(name, subject, version=1):
    return {"name": name, "subject": subject, "version": version}


class Rest(Http):
    def ok(self, method, path, **body):
        response = self.request(method, path, json=body or None)
        assert response.status_code == 200, response.text
        return response.json()

    def refusal(self, method, path, **body):
        """The error's code and its message."""
        response = self.request(method, path, json=body or None)
        assert response.status_code != 200, response.text
        error = response.json()
        assert str(error["error_code"]).startswith(str(response.status_code))
        return error["error_code"], error["message"]

    def code(self, method, path, **body):
        return self.refusal(method, path, **body)[0]

    def read(self, path):
        return self.ok("GET", path)

    def register(self, subject, schema, **more):
        return self.ok("POST", f"subjects/{subject}/versions", schema=schema, **more)["id"]

    def erase(self, path):
        """A soft delete, and then a hard one."""
        self.ok("DELETE", path)
        return self.ok("DELETE", f"{path}?permanent=true")
