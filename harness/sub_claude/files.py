"""The daemon's short-lived private files. Unlike `user_files.save_private`, it does not wait for the disk."""

import os


def write_private(path: str, text: str, mode: int = 0o600) -> None:
    """Readers see the old content or the new, never a part."""
    draft = f"{path}.new"
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "w", encoding="utf-8", newline="") as file:
        file.write(text)
    os.replace(draft, path)
