"""One keyring operation, run as a script: the request is JSON on stdin, and the reply JSON on stdout."""

import json
import sys
from typing import Any


def perform(request: dict[str, Any]) -> dict[str, Any]:
    import keyring
    import keyring.errors

    entry = request["service"], request["name"]
    try:
        if request["action"] == "set":
            keyring.set_password(*entry, request["key"])
            # The null backend, which `keyring --disable` selects, accepts a key and forgets it.
            return {"backend": keyring.get_password(*entry) == request["key"]}
        key = keyring.get_password(*entry)
        if request["action"] == "delete" and key is not None:
            keyring.delete_password(*entry)
        return {"backend": True, "key": key}
    except keyring.errors.NoKeyringError:
        return {"backend": False}
    except Exception as error:  # Each backend raises its own kinds.
        return {"error": f"{type(error).__name__}: {error}"}


if __name__ == "__main__":
    asked = json.load(sys.stdin)
    sys.path[:] = asked["path"]
    print(json.dumps(perform(asked)))
