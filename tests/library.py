"""Code under test, which a worker can import only by the path that pytest gave its caller."""

import numpy as np

KEPT = []


def keeps(i):
    KEPT.append(bytes(1000))


class Service:
    def __init__(self, leaks):
        self.leaks, self.log, self.weights = leaks, [], np.ones(1000)

    def handle(self, text):
        if self.leaks:
            self.log.append(text * 100)
        return self.weights[: len(text)] * 2
