"""Writing the figures that commands draw."""

import io
from pathlib import Path
from typing import Any


def save_figure(figure: Any, path: Path) -> None:
    """Write a Matplotlib figure atomically, in the format of the suffix. A PNG is marked as an output of striate."""
    from striate.io.files import write_atomically
    from striate.io.outputs import PNG_SOFTWARE

    suffix = path.suffix.lower().removeprefix(".")
    metadata = {"Software": PNG_SOFTWARE} if suffix == "png" else None
    buffer = io.BytesIO()  # Pillow ignores a short final write to a file.
    figure.savefig(buffer, format=suffix, dpi=150, bbox_inches="tight", metadata=metadata)
    with write_atomically(path) as temporary:
        temporary.write_bytes(buffer.getvalue())
