"""Child processes that run a function and send back what it returned or raised."""

import multiprocessing
import os
import time

DEADLINE = 60

if "forkserver" in multiprocessing.get_all_start_methods():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pytest", "loopledger._workflow", "loopledger._stores.postgres"])
else:
    context = multiprocessing.get_context("spawn")


def _report(sender, function, arguments, environment):
    os.environ.update(environment)  # the fork server has that of the first test which needed it
    try:
        sender.send(function(*arguments))
    except Exception as error:
        sender.send(error)


class Child:
    def __init__(self, function, arguments):
        self._receiver, sender = context.Pipe(duplex=False)
        self._process = context.Process(target=_report, args=(sender, function, arguments, dict(os.environ)))
        self._process.start()
        self.pid = self._process.pid
        sender.close()

    def has_answered(self):
        return self._receiver.poll()

    def answer(self):
        assert self._receiver.poll(DEADLINE), "the child process did not answer"
        return self._receiver.recv()

    def kill(self):
        self._process.kill()
        self._process.join()


class Children:
    def __init__(self):
        self._started = []

    def start(self, function, *arguments):
        self._started.append(Child(function, arguments))
        return self._started[-1]

    def kill_all(self):
        for child in self._started:
            child.kill()


def wait_until(condition, pause=0.005):
    deadline = time.monotonic() + DEADLINE
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
