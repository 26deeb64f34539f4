"""Headless Chromium, driven through its DevTools protocol over a pipe. It can reach nothing but 127.0.0.1."""

import base64
import json
import os
import select
import shutil

import pytest
from harness import DEADLINE

CHROMIUM = shutil.which("chromium-headless-shell") or shutil.which("chromium")
FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--no-sandbox",  # It refuses to run as root otherwise.
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--hide-scrollbars",
]
# Chromium talks on descriptors 3 and 4.
WITH_PIPES = 'exec "$0" "$@" 3<&0 4>&1 </dev/null >&2'


class Browser:
    """One tab, which ends with `commands`. Since `open`, it has made `requests` and met `problems`."""

    def __init__(self, commands):
        if not CHROMIUM:
            pytest.skip("Chromium is not installed; ./run test installs Debian's chromium-headless-shell")
        (theirs_in, self._out), (self._in, theirs_out) = os.pipe(), os.pipe()
        words = ["-c", WITH_PIPES, CHROMIUM, *FLAGS, f"--user-data-dir={commands.folder / 'browser'}"]
        self.process = commands.start(*words, binary="sh", stdin=theirs_in, stdout=theirs_out)
        os.close(theirs_in)
        os.close(theirs_out)
        self._unread, self._calls, self._session, self._is_loaded = b"", 0, {}, False
        self.requests, self.problems = [], []
        tab = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **tab, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        self._calls += 1
        request = {"id": self._calls, "method": method, "params": params, **self._session}
        os.write(self._out, json.dumps(request).encode() + b"\0")
        while (message := self._receive()).get("id") != self._calls:
            pass
        assert "error" not in message, message
        return message["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            chunk = select.select([self._in], [], [], DEADLINE)[0] and os.read(self._in, 1 << 20)
            assert chunk, f"Chromium does not answer:\n{self.process.err}"
            self._unread += chunk
        text, _, self._unread = self._unread.partition(b"\0")
        match message := json.loads(text):
            case {"method": "Page.loadEventFired"}:
                self._is_loaded = True
            case {"method": "Network.requestWillBeSent", "params": {"request": {"url": url}}}:
                self.requests.append(url)
            case {"method": "Log.entryAdded", "params": {"entry": {"level": "error" | "warning"} as entry}}:
                self.problems.append(entry["text"])
            case {"method": "Runtime.exceptionThrown", "params": problem}:
                self.problems.append(problem)
            case {"method": "Page.javascriptDialogOpening"}:
                pytest.fail(f"the page opened a dialog: {message}")
        return message

    def open(self, url, width=1280, height=900):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)
        for page in ("about:blank", url):  # The page before may still be asking its coordinator.
            self.requests, self.problems, self._is_loaded = [], [], False
            assert "errorText" not in (result := self.call("Page.navigate", url=page)), result
            while not self._is_loaded:
                self._receive()
        return self

    def evaluate(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, value="node.textContent"):
        """`value` of every `node` that matches and is drawn."""
        nodes = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{nodes}.filter(node => node.checkVisibility()).map(node => {value})")

    def rows(self, section):
        """The cells of the table in a section."""
        return self.each(f"{section} tbody tr", "[...node.cells].map(cell => cell.textContent.trim())")

    def picture(self):
        """The window, as a PNG."""
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self._in)
        os.close(self._out)
