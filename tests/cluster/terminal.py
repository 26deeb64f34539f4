"""A pseudo-terminal, from its user's side."""

import os
import pty
import select
import termios


class Terminal:
    """Give `device` to a process as a stream. Both ends are closed when the `with` block ends."""

    def __init__(self, lines=24, columns=80):
        self._keyboard, self.device = pty.openpty()
        termios.tcsetwinsize(self.device, (lines, columns))
        self._shown = b""

    def shown(self):
        """All that has been written to it so far."""
        while select.select([self._keyboard], [], [], 0)[0]:
            self._shown += os.read(self._keyboard, 1 << 16)
        return self._shown

    def type(self, text):
        os.write(self._keyboard, text.encode())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self.device)
        os.close(self._keyboard)
