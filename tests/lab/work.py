"""What the lab's jobs run: `work.py ACTION=VALUE...` does each action in turn."""

import os
import sys
import time

held = []


def burn(seconds):
    end = time.process_time() + float(seconds)
    while time.process_time() < end:
        sum(range(10000))


def hold(mebibytes):
    held.append(b"x" * (int(mebibytes) << 20))


def touch(path):
    os.close(os.open(path, os.O_CREAT))


def wait(path):
    while not os.path.exists(path):
        time.sleep(0.5)


if __name__ == "__main__":
    actions = {action.__name__: action for action in (burn, hold, touch, wait)}
    for argument in sys.argv[1:]:
        name, _, value = argument.partition("=")
        actions[name](value)
