"""Leaving a change half made, by editing the user file at the worst moment."""

import os
from concurrent.futures import ThreadPoolExecutor


def edited_halfway(broker, change):
    """Runs `change`, and edits the user file just after the broker has first found it unedited.

    A pipe stands in for the file until then, which tells when it is being read.
    """
    path, edited = broker.data_dir / "users.toml", broker.data_dir / "edited"
    text = path.read_text()
    edited.write_text(text + "# edited\n")
    path.unlink()
    os.mkfifo(path)
    with ThreadPoolExecutor() as pool:
        changing = pool.submit(change)
        with path.open("w") as pipe:
            edited.replace(path)
            pipe.write(text)
        return changing.result()
