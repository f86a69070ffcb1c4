"""Shows a job's rows in and out, unless Ray Data's progress bars are off."""

import importlib.util
import sys
import time
from typing import Any

# A call that ends sooner shows nothing.
DELAY_SECONDS = 1
LINE_SECONDS = 10


class Progress:
    """Like Ray Data, draws a bar in a terminal or notebook, and otherwise writes log lines."""

    def __init__(self, title: str, is_shown: bool) -> None:
        self.title = title
        self.is_shown = is_shown
        self.rows_in = self.rows_out = 0
        self.next_line = time.monotonic() + DELAY_SECONDS
        self.has_written = False
        self.bar: Any = None
        is_watched = is_shown and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        if is_watched and importlib.util.find_spec("tqdm"):
            self.bar = importlib.import_module("tqdm.auto").tqdm(
                desc=title, unit=" rows", unit_scale=True, delay=DELAY_SECONDS, miniters=0
            )

    def show(self, total: int | None) -> None:
        if self.bar is not None:
            self.bar.total = total
            self.bar.set_postfix_str(f"{self.rows_out:,} rows out", refresh=False)
            self.bar.update(self.rows_in - self.bar.n)
        elif self.is_shown and time.monotonic() >= self.next_line:
            self.write("" if total is None else f" of {total:,}", "")

    def write(self, total: str, end: str) -> None:
        text = f"{self.title}: {self.rows_in:,}{total} rows in, {self.rows_out:,} out{end}"
        print(text, file=sys.stderr, flush=True)
        self.next_line = time.monotonic() + LINE_SECONDS
        self.has_written = True

    def close(self, is_done: bool) -> None:
        if self.bar is not None:
            self.show(self.rows_in if is_done else self.bar.total)
            self.bar.close()
        elif self.has_written:
            self.write("", "; done" if is_done else "; stopped")
