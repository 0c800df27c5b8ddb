"""Debian's Chromium, with no window."""

import shutil
from contextlib import contextmanager

from selenium import webdriver
from selenium.webdriver.common.by import By

from tests.support.running import until

PHONE, DESKTOP = 360, 1200


def is_installed():
    return bool(shutil.which("chromium") and shutil.which("chromedriver"))


class Browser:
    def __init__(self, driver):
        self.driver = driver

    def open(self, url):
        self.driver.get(str(url))
        return self

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def all(self, selector):
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def text(self, selector="main"):
        return self.driver.find_element(By.CSS_SELECTOR, selector).text

    def leave_by(self, action):
        """Waits for the page that `action` leads to."""
        self.run("window.isOld = true")
        action()
        until(lambda: self.run("return !window.isOld && document.readyState == 'complete'"))

    def press(self, selector):
        self.leave_by(self.all(selector)[0].click)

    def follow(self, text):
        self.leave_by(self.driver.find_element(By.PARTIAL_LINK_TEXT, text).click)

    def look(self, width=DESKTOP, scheme="light", media="screen", height=800):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        emulated = {"media": media, "features": features}
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", emulated)

    def complaints(self):
        """What the console has had since the last call, such as a breach of the policy."""
        return [entry["message"] for entry in self.driver.get_log("browser")]


@contextmanager
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location, options.accept_insecure_certs = shutil.which("chromium"), True
    for flag in ("headless", "no-sandbox", "disable-dev-shm-usage", "no-proxy-server"):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield Browser(driver)
