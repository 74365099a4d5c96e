"""Meta-World behind a camera that froze on the first frame: the rival of live points."""

from functools import cached_property

from trackpolicy.evaluation.metaworld import MetaWorld, MetaWorldSource


class FirstFrame(MetaWorld):
    def reset(self, **arguments):
        self._first = None
        return super().reset(**arguments)

    def render(self):
        if self._first is None:
            self._first = super().render()
        return self._first


class FirstFrameSource(MetaWorldSource):
    @cached_property
    def _env(self):
        return FirstFrame(self._name)
