"""The phone app in headless Chromium, operated by its labels, as a person would."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from playwright.sync_api import Browser, Locator, sync_playwright

from cluster.service import Service
from mapfit.service.access import Role, pairing_link

LAN = "service.test"
"""It resolves to loopback, but a browser trusts it no more than any plain-HTTP host."""


@contextmanager
def chromium() -> Iterator[Browser]:
    rules = f"--host-resolver-rules=MAP {LAN} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as driver:
        yield driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=[rules, "--no-proxy-server"]
        )


class Phone:
    def __init__(self, browser: Browser, service: Service, host: str = LAN, **options: Any) -> None:
        screen = {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True}
        self.context = browser.new_context(**screen | options)
        self.page, self.service = self.context.new_page(), service
        self.address = f"http://{host}:{service.port}"
        self.errors: list[str] = []
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))

    def pair(self, role: Role = "trainer", name: str = "") -> None:
        self.page.goto(pairing_link(self.address, self.service.token(role, name)))
        self.page.get_by_role("navigation").wait_for()

    @property
    def screen(self) -> Locator:
        return self.page.locator(".screen:not([hidden])")

    def open(self, tab: str) -> None:
        self.page.get_by_role("navigation").get_by_role("button", name=tab).click()

    def fill(self, values: dict[str, object]) -> None:
        for label, value in values.items():
            field = self.screen.get_by_label(label, exact=True)
            folded = self.screen.locator(
                "details:not([open])", has=self.page.get_by_label(label, exact=True)
            )
            if field.is_hidden() and folded.count():
                folded.locator("summary").click()
            if field.evaluate("field => field.tagName") == "SELECT":
                field.select_option(str(value))
            else:
                field.fill(str(value))

    def press(self, button: str, wait: bool = True) -> None:
        """Unless told not to, wait until its work is done."""
        self.screen.get_by_role("button", name=button, exact=True).first.click()
        if wait:
            self.page.locator("[aria-busy=true]").wait_for(state="detached", timeout=250_000)

    def trained(self) -> dict[str, Any]:
        """The newest result that the device has stored."""
        return self.page.evaluate(
            """() => new Promise((done) => {
              indexedDB.open("mapfit").onsuccess = ({target}) => {
                const all = target.result.transaction("trained").objectStore("trained").getAll();
                all.onsuccess = () => done(all.result.sort((a, b) => b.kept - a.kept)[0]);
              };
            })"""
        )
