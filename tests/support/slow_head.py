"""The flow head, slowed on request, so that a run cannot finish before a test has stopped it."""

import itertools
import os
import time

from trackpolicy.policy.heads.flow import FlowHead

OVERRIDE = f"policy.head._target_={__name__}.SlowHead"
SLOW = {"SLOW_HEAD": "1"}
_steps = itertools.count()


class SlowHead(FlowHead):
    def loss(self, *arguments):
        time.sleep(0.25 if "SLOW_HEAD" in os.environ and next(_steps) > 15 else 0)
        return super().loss(*arguments)
