"""The reader's own process: `python -m agent.collectors.gpus.driver.child REQUEST`.

It prints its messages as JSON lines, and ends when its standard input does. The main thread only
waits for that, so that no call on a GPU can keep the process from ending.
"""

import os
import sys
import threading
import time
import traceback
from itertools import count

import msgspec

from agent.collectors.gpus.driver.poller import GpuPoller
from agent.collectors.gpus.kernel_log import logged_xids
from agent.collectors.gpus.messages import KernelLog, Message, Request
from agent.node.root import Root

CLOSE_SECONDS = 0.4  # for the drivers to be shut down in order

_XID_SECONDS = 0.5  # between two looks for Xids

_printing = threading.Lock()


def main() -> None:
    request, stop = msgspec.json.decode(sys.argv[1], type=Request), threading.Event()
    worker = threading.Thread(target=_work, args=(request, stop), daemon=True)
    worker.start()
    sys.stdin.buffer.read()
    stop.set()
    worker.join(CLOSE_SECONDS)
    os._exit(0)  # an ordinary exit would wait for any thread that hangs


def _work(request: Request, stop: threading.Event) -> None:
    try:
        if "nvidia" in request.addresses and (xids := logged_xids(Root(request.root))):
            _send(KernelLog(xids))
        poller = GpuPoller(request, _send if request.traces else None)
        for number in count(1):
            due = time.monotonic() + poller.next_interval()
            _send(poller.read())
            if number == request.readings or not poller.gpus or not _wait(due, poller, stop):
                break
        poller.close()
    except Exception:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _wait(due: float, poller: GpuPoller, stop: threading.Event) -> bool:
    """Pass on the Xids until the next reading is due. Returns whether to make it."""
    while True:
        is_stopped = stop.wait(min(_XID_SECONDS, max(0, due - time.monotonic())))
        for xid in poller.xids():
            _send(xid)
        if is_stopped or time.monotonic() >= due:
            return not is_stopped


def _send(message: Message) -> None:
    with _printing:  # the first line break ends anything that a library has printed
        sys.stdout.buffer.write(b"\n" + msgspec.json.encode(message) + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
