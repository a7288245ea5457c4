"""Headless Chromium and Firefox, for pages on disk. Neither may use the network, or even look up a name."""

import base64
import itertools
import json
import os
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

import pytest
from websockets.sync.client import connect

# Resolves once what a step began, such as going back or scrolling, has been drawn.
SETTLED = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


class Browser:
    def __init__(self, socket):
        self._socket = socket
        self._ids = itertools.count(1)

    def send(self, method, params, **envelope):
        self._socket.send(json.dumps({"id": (sent := next(self._ids)), "method": method, "params": params, **envelope}))
        while (answer := json.loads(self._socket.recv(timeout=120))).get("id") != sent:
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def open(self, url, width=1300, height=800):
        self.navigate("about:blank")
        self.resize(width, height)
        self.navigate(url)

    def run(self, expression):
        """The value of a JavaScript expression, which may `await` and use `$`, `all` and `visible`."""
        script = f"""(async () => {{
            const all = (selector) => [...document.querySelectorAll(selector)];
            const $ = (selector) => document.querySelector(selector);
            const visible = (selector) => all(selector).filter((each) => each.checkVisibility());
            await {SETTLED};
            return JSON.stringify((await ({expression})) ?? null);
        }})()"""
        outcome = self.evaluate(script)
        assert "exceptionDetails" not in outcome, outcome
        return json.loads(outcome["result"]["value"])

    def back(self):
        self.run("new Promise((done) => { addEventListener('popstate', () => done()); history.back(); })")


class Chromium(Browser):
    programs = ("chromium", "chromium-browser", "google-chrome")
    flags = (
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--no-pings",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--disable-background-networking",
        "--disable-breakpad",
        "--disable-component-update",
        "--disable-domain-reliability",
        "--disable-sync",
        "--hide-scrollbars",
        "--remote-debugging-port=0",
    )

    @classmethod
    def arguments(cls, profile):
        return [*cls.flags, *(["--no-sandbox"] if os.geteuid() == 0 else []), f"--user-data-dir={profile}"]

    @staticmethod
    def address(profile):
        port, path = (profile / "DevToolsActivePort").read_text().split()
        return f"ws://127.0.0.1:{port}{path}"

    def __init__(self, socket):
        super().__init__(socket)
        target = self.send("Target.createTarget", {"url": "about:blank"})
        self._session = self.send("Target.attachToTarget", {**target, "flatten": True})

    def call(self, method, **params):
        return self.send(method, params, **self._session)

    def navigate(self, url):
        self.call("Page.navigate", url=url)
        self.run("document.readyState === 'complete' || new Promise((done) => addEventListener('load', () => done()))")

    def resize(self, width, height):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)

    def evaluate(self, script):
        return self.call("Runtime.evaluate", expression=script, awaitPromise=True)

    def press(self, key, shift=False):
        code, text = {"Tab": (9, ""), "Enter": (13, "\r")}.get(key, (0, key))
        event = {"key": key, "windowsVirtualKeyCode": code, "modifiers": 8 * shift}
        self.call("Input.dispatchKeyEvent", type="keyDown", text=text, **event)
        self.call("Input.dispatchKeyEvent", type="keyUp", **event)

    def pdf(self):
        return base64.b64decode(self.call("Page.printToPDF")["data"])

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])


class Firefox(Browser):
    programs = ("firefox-esr", "firefox")
    turned_off = (
        "app.normandy.enabled",
        "app.update.enabled",
        "browser.newtabpage.enabled",
        "browser.region.update.enabled",
        "browser.safebrowsing.downloads.enabled",
        "browser.safebrowsing.malware.enabled",
        "browser.safebrowsing.phishing.enabled",
        "browser.search.update",
        "datareporting.healthreport.uploadEnabled",
        "datareporting.policy.dataSubmissionEnabled",
        "datareporting.usage.uploadEnabled",
        "dom.ipc.processPrelaunch.enabled",
        "dom.push.connection.enabled",
        "extensions.getAddons.cache.enabled",
        "extensions.systemAddon.update.enabled",
        "extensions.update.enabled",
        "media.gmp-manager.updateEnabled",
        "network.captive-portal-service.enabled",
        "network.connectivity-service.enabled",
        "toolkit.telemetry.enabled",
        "toolkit.telemetry.unified",
    )

    @classmethod
    def arguments(cls, profile):
        preferences = dict.fromkeys(cls.turned_off, False) | {
            "app.update.disabledForTesting": True,
            "browser.region.network.url": "",
            "network.dns.disabled": True,
            "network.proxy.type": 0,
            "network.trr.mode": 5,
            "services.settings.server": "data:,#remote-settings-dummy/v1",
        }
        lines = (f'user_pref("{name}", {json.dumps(value)});\n' for name, value in preferences.items())
        (profile / "user.js").write_text("".join(lines))
        return ["--headless", "--no-remote", "--profile", profile, "--remote-debugging-port=0", "about:blank"]

    @staticmethod
    def address(profile):
        return f"ws://127.0.0.1:{json.loads((profile / 'WebDriverBiDiServer.json').read_text())['ws_port']}/session"

    def __init__(self, socket):
        super().__init__(socket)
        self.send("session.new", {"capabilities": {}})
        self._context = self.send("browsingContext.create", {"type": "tab"})["context"]

    def call(self, method, **params):
        return self.send(method, {"context": self._context, **params})

    def navigate(self, url):
        self.call("browsingContext.navigate", url=url, wait="complete")

    def resize(self, width, height):
        self.call("browsingContext.setViewport", viewport={"width": width, "height": height})

    def evaluate(self, script):
        target = {"context": self._context}
        return self.send("script.evaluate", {"expression": script, "target": target, "awaitPromise": True})

    def press(self, key, shift=False):
        keys = ["\ue008"] * shift + [{"Tab": "\ue004", "Enter": "\ue006"}.get(key, key)]
        actions = [{"type": kind, "value": each} for kind in ("keyDown", "keyUp") for each in keys]
        self.call("input.performActions", actions=[{"type": "key", "id": "keyboard", "actions": actions}])

    def pdf(self):
        return base64.b64decode(self.call("browsingContext.print")["data"])

    def screenshot(self):
        return base64.b64decode(self.call("browsingContext.captureScreenshot")["data"])


@contextmanager
def started(kind, profile):
    """Skips the test when the browser is not installed."""
    program = next(filter(None, map(shutil.which, kind.programs)), None) or pytest.skip(f"{kind.__name__} is missing")
    # Firefox takes another server for its remote settings only with the last of these.
    environment = {"PATH": os.environ["PATH"], "HOME": str(profile), "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([program, *kind.arguments(profile)], env=environment, start_new_session=True, **quiet)
    try:
        address, deadline = None, time.monotonic() + 120
        while not address:
            assert process.poll() is None and time.monotonic() < deadline, f"{program} did not start"
            time.sleep(0.05)
            with suppress(OSError, ValueError):
                address = kind.address(profile)
        with connect(address, proxy=None, max_size=None, open_timeout=60, ping_interval=None) as socket:
            yield kind(socket)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
