"""The daemon's short-lived private files. Unlike `user_files.save_private`, it does not wait for the disk."""

import os


def write_private(path: str, text: str, mode: int = 0o600) -> None:
    """Readers see the old content or the new, never a part."""
    draft = f"{path}.new"
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode)
    try:
        with open(descriptor, "w", encoding="utf-8", newline="") as file:
            file.write(text)
    except OSError as error:
        os.unlink(draft)
        error.filename = path  # A failed write names none.
        raise
    os.replace(draft, path)
